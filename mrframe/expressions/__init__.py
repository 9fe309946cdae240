"""Expressions as data. `operators/evaluation` gives them their types and computes them.

tree       the nodes, and the functions that walk and rewrite them
builder    `mr.c`, `mr.lit` and `mr.when`, whose operators and methods make nodes
arrow      the same nodes, from `mr.col` and the expressions of `pyarrow.compute`
"""
