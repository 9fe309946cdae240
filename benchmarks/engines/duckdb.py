import duckdb

from benchmarks.workloads import TYPES, sql

READERS = {
    "parquet": ("read_parquet", ""),
    "csv": ("read_csv", f", columns={TYPES}, header=true, auto_detect=false"),
    "jsonl": ("read_json", f", columns={TYPES}, format='newline_delimited'"),
}


def tuning(workload):
    """Its default buffer is wasted on a small text file."""
    return ", buffer_size=2000000" * (workload.data in ("small-texts", "small-csvs"))


class Engine:
    def __init__(self, data, cores):
        self.data = data
        self.connection = duckdb.connect(
            config={"threads": cores, "preserve_insertion_order": False}
        )

    def count_words(self, workload):
        # The text has single spaces only, so the peers may split on those: their fastest way.
        lines = (
            f"read_csv('{self.data / workload.data}/*', columns={{'line': 'varchar'}}, "
            f"header=false, delim='\x01', quote='', escape='', auto_detect=false{tuning(workload)})"
        )
        words = f"select unnest(string_split(line, ' ')) as word from {lines}"
        return self._run(f"select word, count(*) as n from ({words}) group by word")

    def group(self, query):
        reader, options = READERS[query.format]
        source = f"{reader}('{self.data / query.data}/*'{options}{tuning(query)})"
        return self._run(sql(query, source, {"top2": "max({0}, 2)"}))

    def _run(self, text):
        return self.connection.sql(text).to_arrow_table()
