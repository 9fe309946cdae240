import duckdb

from benchmarks.workloads import sql


class Engine:
    def __init__(self, data, cores):
        self.data = data
        self.connection = duckdb.connect(
            config={"threads": cores, "preserve_insertion_order": False}
        )

    def count_words(self, lambdas):
        # The text has single spaces only, so the peers may split on those: their fastest way.
        lines = (
            f"read_csv('{self.data}/text/*', columns={{'line': 'varchar'}}, header=false, "
            "delim='\x01', quote='', escape='', auto_detect=false)"
        )
        words = f"select unnest(string_split(line, ' ')) as word from {lines}"
        return self._run(f"select word, count(*) as n from ({words}) group by word")

    def group(self, query):
        return self._run(
            sql(query, f"read_parquet('{self.data}/groupby/*')", {"top2": "max({0}, 2)"})
        )

    def _run(self, text):
        return self.connection.sql(text).to_arrow_table()
