"""The code that runs inside a task: batches in, batches out. Nothing here knows of plans or Ray.

The four roles of a keyed reduction have a file each, and `aggregation` joins them up:

    split -> mapper -> combiner -> partitioner => shards => reducer -> mapper -> ...

A `MapOperator` (see `mapper`) needs only its own task's rows. A `Shuffle` (see `shuffle`) moves
rows between tasks. `records` has both kinds for Python objects.
"""
