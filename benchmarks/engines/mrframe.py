import mrframe as mr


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


class Engine:
    def __init__(self, data, cores):
        self.data = data
        mr.init(workers=cores)

    def count_words(self, lambdas):
        lines = mr.read_text(self.data / "text")
        if not lambdas:
            return lines.words("line").reduce_by_key("word", n=mr.Count()).to_arrow()
        pairs = lines.records("line").flat_map(lambda line: line.split()).map(lambda w: (w, 1))
        return pairs.reduce_by_key(lambda a, b: a + b).to_frame("word", "n").to_arrow()

    def group(self, query):
        aggregates, derived = {}, {}
        for name, (kind, *columns) in query.outputs.items():
            if kind == "spread":
                aggregates |= {"high": mr.Max(columns[0]), "low": mr.Min(columns[1])}
                derived[name] = mr.col("high") - mr.col("low")
            elif kind == "r2":
                aggregates["r"] = mr.Correlation(*columns)
                derived[name] = mr.col("r") * mr.col("r")
            else:
                aggregates[name] = (AGGREGATES.get(kind) or getattr(mr, kind.title()))(*columns)
        frame = mr.read_parquet(self.data / "groupby").reduce_by_key(query.keys, **aggregates)
        if derived:
            frame = frame.with_columns(**derived).select(*query.keys, *query.outputs)
        return frame.to_arrow()
