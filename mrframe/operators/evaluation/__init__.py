"""Compute expressions on batches, and say what is known of them before a job runs.

evaluator            which rows each part of an expression is computed for; types and errors
functions            the table of functions, with `arrow_functions` for all that it lacks
arithmetic, decimal_arithmetic, comparisons, casts, texts, times      what the table holds
values               what those functions take and give
key_set              the keys of a join's small side, as a filter for its large side
safety               which expressions cannot raise, and so may be moved
statistics           which files and row groups a condition rules out
"""
