import os
import sys

from pyspark.sql import SparkSession

from benchmarks.workloads import sql


class Engine:
    def __init__(self, data, cores):
        os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
        settings = {
            "spark.driver.memory": "8g",
            "spark.driver.maxResultSize": "0",
            "spark.log.level": "ERROR",
            "spark.sql.shuffle.partitions": cores,
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
        }
        self.data, self.cores = data, cores
        self.spark = (
            SparkSession.builder.master(f"local[{cores}]").config(map=settings).getOrCreate()
        )

    def count_words(self, workload):
        folder = self.data / workload.data
        words = f"select explode(split(value, ' ')) as word from text.`{folder}`"
        return self.spark.sql(f"select word, count(*) as n from ({words}) group by word").toArrow()

    def group(self, query):
        dialect = {"top2": "slice(sort_array(collect_list({0}), false), 1, 2)"}
        return self.spark.sql(sql(query, f"parquet.`{self.data / query.data}`", dialect)).toArrow()
