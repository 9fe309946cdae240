"""The logical plan: a tree of immutable nodes that says what a job computes. It runs nothing.

`node` has the base class and the ways to walk and rewrite a plan. `nodes` has the operations, but
for those that group rows by key, which are in `keyed`, `scans` and `write`.
"""
