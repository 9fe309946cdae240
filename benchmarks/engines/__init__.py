"""A module for each engine, with a class `Engine(data, cores)`.

Its `count_words(workload)` and `group(query)` read the files anew, and return an Arrow table.
"""
