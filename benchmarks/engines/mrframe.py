import mrframe as mr
from benchmarks.workloads import WordCount
from mrframe.dataflow import ColumnUse
from mrframe.operators.mapper import MapOperator
from mrframe.plan.nodes import Map, Read

READERS = {"parquet": mr.read_parquet, "csv": mr.read_csv, "jsonl": mr.read_json}


def merge(a, b):
    count, delta = a[0] + b[0], b[1] - a[1]
    if count == 0:
        return a
    return count, a[1] + delta * b[0] / count, a[2] + b[2] + delta * delta * a[0] * b[0] / count


OWN_VARIANCE = mr.Monoid(
    (0, 0.0, 0.0),
    merge,
    lift=lambda x: (1, x, 0.0),
    finalize=lambda state: state[2] / (state[0] - 1) if state[0] > 1 else None,
    commutative=True,
    compiled=True,
)
AGGREGATES = {
    "own_var": OWN_VARIANCE.on,
    "exact_sum": lambda column: mr.Sum(column, exact=True),
    "top2": lambda column: mr.TopK(column, k=2),
}


class Discard(MapOperator):
    """Takes what the reader delivers, and does nothing with it."""

    def __call__(self, batches):
        return (batch for batch in batches if False)


class Engine:
    def __init__(self, data, cores):
        self.data = data
        mr.init(workers=cores)

    def count_words(self, workload):
        return self._read(workload).words("line").reduce_by_key("word", n=mr.Count()).to_arrow()

    def group(self, query):
        aggregates, derived = {}, {}
        for name, (kind, *columns) in query.outputs.items():
            if kind == "spread":
                aggregates |= {"high": mr.Max(columns[0]), "low": mr.Min(columns[1])}
                derived[name] = mr.c.high - mr.c.low
            elif kind == "r2":
                aggregates["r"] = mr.Correlation(*columns)
                derived[name] = mr.c.r * mr.c.r
            else:
                aggregates[name] = (AGGREGATES.get(kind) or getattr(mr, kind.title()))(*columns)
        frame = self._read(query).reduce_by_key(query.keys, **aggregates)
        if derived:
            frame = frame.with_columns(**derived).select(*query.keys, *query.outputs)
        return frame.to_arrow()

    def floor(self, workload):
        """Reading and decoding alone."""
        if isinstance(workload, WordCount):
            needs = {"line": ColumnUse.WORDS}
        else:
            needs = dict.fromkeys(workload.keys, ColumnUse.KEY)
            needs |= dict.fromkeys(workload.values, ColumnUse.VALUES)
        return mr.Frame(Map(Read(self._read(workload)._plan.source, needs), Discard())).to_arrow()

    def _read(self, workload):
        read = mr.read_text if isinstance(workload, WordCount) else READERS[workload.format]
        return read(self.data / workload.data)
