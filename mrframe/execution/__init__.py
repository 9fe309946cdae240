"""Turn an optimized plan into stages, and run them on an executor. Nothing here imports Ray.

planner   plan -> stages, with `shuffle`, `join`, `sort` and `scan`; each builds on a `pipeline`
driver    runs each `stage`, and tells the planner the sizes that came of it
explain   prints the planner's stages instead of running them
task      what a worker runs: one of the `inputs`, drained into one of the `outputs`
"""
