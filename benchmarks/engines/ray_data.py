import logging
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import ray
from ray.data import aggregate

from mrframe.runtime.session import ensure_ray


def count_batch(batch):
    counts = pc.value_counts(pc.split_pattern(batch["text"], " ").combine_chunks().flatten())
    return pa.table({"word": counts.field("values"), "n": counts.field("counts")})


def whole_groups(query, rows):
    """What Ray Data has no fast aggregate for, pandas computes over each partition at once."""
    keys, outputs = list(query.keys), {}
    for name, (kind, *columns) in query.outputs.items():
        if kind == "top2":
            largest = rows.sort_values(columns, ascending=False).groupby(keys).head(2)
            outputs[name] = largest.astype({columns[0]: "f8"}).groupby(keys)[columns[0]].agg(list)
        elif kind == "r2":
            x, y = (rows[column].astype("f8") for column in columns)
            m = rows[keys].assign(x=x, y=y, xx=x * x, yy=y * y, xy=x * y).groupby(keys).mean()
            outputs[name] = (m.xy - m.x * m.y) ** 2 / (m.xx - m.x**2) / (m.yy - m.y**2)
        else:
            outputs[name] = rows.groupby(keys)[columns[0]].agg(kind)
    return pa.table(pd.DataFrame(outputs).reset_index())


class Engine:
    def __init__(self, data, cores):
        ensure_ray()  # the same quiet Ray that mrframe gets
        self.data, self.cores = data, cores
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        ray.data.DataContext.get_current().enable_progress_bars = False

    def count_words(self, workload):
        lines = ray.data.read_text(str(self.data / workload.data))
        counts = lines.map_batches(count_batch, batch_format="pyarrow", batch_size=None)
        return self._run(counts, ["word"], [aggregate.Sum("n", alias_name="n")])

    def group(self, query):
        keys, kinds = list(query.keys), {kind for kind, *_ in query.outputs.values()}
        rows = ray.data.read_parquet(str(self.data / query.data))
        rows = rows.select_columns(sorted({*keys, *query.values}))
        if kinds & {"median", "top2", "r2"}:
            shuffled = rows.repartition(self.cores, keys=keys)
            reduce = partial(whole_groups, query)
            return self._table(shuffled.map_batches(reduce, batch_format="pandas", batch_size=None))
        aggregates = []
        for name, (kind, *columns) in query.outputs.items():
            if kind == "spread":
                aggregates += [
                    aggregate.Max(columns[0], alias_name="high"),
                    aggregate.Min(columns[1], alias_name="low"),
                ]
            else:
                aggregates.append(getattr(aggregate, kind.title())(*columns, alias_name=name))
        table = self._run(rows, keys, aggregates)
        if "spread" in query.outputs:
            table = table.append_column("spread", pc.subtract(table["high"], table["low"]))
        return table.select([*keys, *query.outputs])

    def _run(self, rows, keys, aggregates):
        # The default of 200 partitions is far slower on a few cores.
        return self._table(rows.groupby(keys, num_partitions=self.cores).aggregate(*aggregates))

    def _table(self, result):
        return pa.concat_tables(block for block in ray.get(result.to_arrow_refs()) if len(block))
