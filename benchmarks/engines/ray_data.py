import logging

import pyarrow as pa
import pyarrow.compute as pc
import ray
from ray.data import aggregate

from mrframe.runtime.session import ensure_ray


def count_batch(batch):
    counts = pc.value_counts(pc.split_pattern(batch["text"], " ").combine_chunks().flatten())
    return pa.table({"word": counts.field("values"), "n": counts.field("counts")})


class Engine:
    def __init__(self, data, cores):
        ensure_ray()  # the same quiet Ray that mrframe gets
        self.data, self.cores = data, cores
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        ray.data.DataContext.get_current().enable_progress_bars = False

    def count_words(self, lambdas):
        lines = ray.data.read_text(str(self.data / "text"))
        counts = lines.map_batches(count_batch, batch_format="pyarrow", batch_size=None)
        return self._run(counts, ["word"], [aggregate.Sum("n", alias_name="n")])

    def group(self, query):
        """None for a query that needs an aggregate which Ray Data lacks."""
        aggregates = []
        for name, (kind, *columns) in query.outputs.items():
            if kind == "spread":
                aggregates += [
                    aggregate.Max(columns[0], alias_name="high"),
                    aggregate.Min(columns[1], alias_name="low"),
                ]
            elif kind in ("count", "sum", "mean", "std", "var"):
                class_name = "Std" if kind == "var" else kind.title()
                aggregates.append(getattr(aggregate, class_name)(*columns, alias_name=name))
            else:
                return None
        used = {
            *query.keys,
            *(column for output in query.outputs.values() for column in output[1:]),
        }
        rows = ray.data.read_parquet(str(self.data / "groupby")).select_columns(sorted(used))
        table = self._run(rows, list(query.keys), aggregates)
        if "spread" in query.outputs:
            table = table.append_column("spread", pc.subtract(table["high"], table["low"]))
        if "var" in query.outputs:
            table = table.drop_columns("var").append_column("var", pc.power(table["var"], 2))
        return table.select([*query.keys, *query.outputs])

    def _run(self, rows, keys, aggregates):
        # The default of 200 partitions is far slower on a few cores.
        result = rows.groupby(keys, num_partitions=self.cores).aggregate(*aggregates)
        return pa.concat_tables(block for block in ray.get(result.to_arrow_refs()) if len(block))
