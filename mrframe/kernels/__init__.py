"""The loops, compiled by Numba on first use.

From the top down:

    linalg, arrays    what `mr.linalg` and `mr.arrays` call
    cuda              the folds, on a GPU
    folding           a monoid's loops, and the states of many groups
    grouping          keys to group ids, buckets and segments
    strings, parsing  text to words and lines; CSV, JSON and Parquet to columns
    compiling         Python functions to cached machine code

The modules beside them serve all of these: Arrow's columns and tables, bytes, floats and atomics.
"""
