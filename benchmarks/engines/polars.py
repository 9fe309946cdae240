import os

from benchmarks.workloads import TYPES


class Engine:
    """Polars has two engines of its own; the benchmark times both, and keeps the faster."""

    variants = ("streaming", "in-memory")

    def __init__(self, data, cores):
        os.environ["POLARS_MAX_THREADS"] = str(cores)
        import polars

        self.data, self.pl, self.variant = data, polars, self.variants[0]

    def count_words(self, workload):
        pl = self.pl
        lines = pl.scan_csv(
            self.data / workload.data / "*",
            has_header=False,
            separator="\x01",
            quote_char=None,
            schema={"line": pl.String},
        )
        words = lines.select(word=pl.col("line").str.split(" ")).explode("word")
        return self._run(words.group_by("word").agg(n=pl.len()))

    def group(self, query):
        outputs = {name: self._aggregate(*output) for name, output in query.outputs.items()}
        return self._run(self._scan(query).group_by(query.keys).agg(**outputs))

    def _scan(self, query):
        pl, paths = self.pl, self.data / query.data / "*"
        if query.format == "parquet":
            return pl.scan_parquet(paths)
        kinds = {"varchar": pl.String, "integer": pl.Int32, "double": pl.Float64}
        scan = pl.scan_csv if query.format == "csv" else pl.scan_ndjson
        return scan(paths, schema={name: kinds[kind] for name, kind in TYPES.items()})

    def _aggregate(self, kind, *columns):
        pl = self.pl
        match kind:
            case "count":
                return pl.len()
            case "spread":
                return pl.max(columns[0]) - pl.min(columns[1])
            case "r2":
                return pl.corr(*columns) ** 2
            case "top2":
                return pl.col(*columns).top_k(2)
        return getattr(pl.col(*columns), kind)()

    def _run(self, plan):
        return plan.collect(engine=self.variant).to_arrow(compat_level=self.pl.CompatLevel.newest())
