"""The four roles of a job, as plain classes that take batches and give batches.

split -> Mapper -> Combiner -> Partitioner => shards => Reducer -> Mapper -> ...
"""
