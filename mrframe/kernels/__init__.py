"""The engine's inner loops, compiled by Numba on first use.

From the top down:

    linalg, arrays    the implementations of `mr.linalg` and `mr.arrays`
    cuda              the folds, on a GPU
    folding           fold kernels, and state buffers for many groups
    grouping          keys to group ids, buckets and segments
    strings, parsing  text to words and lines; CSV, JSON and Parquet to columns
    compiling         Python functions to cached machine code

The modules beside them serve all of these: Arrow's columns and tables, bytes, floats and atomics.
"""
