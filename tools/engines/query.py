"""query.py duckdb|pyarrow|pandas|polars|spark PATH SQL...

Runs each query on the Parquet file or folder at PATH, as the view `spans`, and prints their rows as JSON.
pyarrow, pandas and Polars open the path with their defaults, and DuckDB runs the SQL on what they read.
Spark runs two executors in processes of their own, on the loopback interface.
"""

import importlib
import json
import os
import sys
from functools import partial
from pathlib import Path

LIBRARIES = Path(__file__).parent / "py"
sys.path.insert(0, str(LIBRARIES))

Rows = list[list[object]]


def with_duckdb(path: str, queries: list[str]) -> list[Rows]:
    import duckdb

    is_folder = os.path.isdir(path)
    files = f"{path}/**/*.parquet" if is_folder else path
    duckdb.read_parquet(files, hive_partitioning=is_folder).create_view("spans")
    return [[list(row) for row in duckdb.sql(query).fetchall()] for query in queries]


def with_frame(engine: str, path: str, queries: list[str]) -> list[Rows]:
    import duckdb
    import pyarrow.parquet

    if engine == "pyarrow":
        frame = pyarrow.parquet.read_table(path)
    elif engine == "pandas":
        # By default pandas turns a column of integers with a null into floats, which cannot hold an id.
        frame = importlib.import_module(engine).read_parquet(path, dtype_backend="pyarrow")
    else:
        frame = importlib.import_module(engine).read_parquet(path)
    duckdb.register("spans", frame)
    return [[list(row) for row in duckdb.sql(query).fetchall()] for query in queries]


def with_spark(path: str, queries: list[str]) -> list[Rows]:
    import pyspark
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost", SPARK_SCALA_VERSION="2.13")
    os.environ["SPARK_HOME"] = str(Path(pyspark.__file__).parent)
    builder = SparkSession.builder.master("local-cluster[2,1,1024]").config("spark.ui.enabled", "false")
    builder = builder.config("spark.scheduler.minRegisteredResourcesRatio", "1").config("spark.cores.max", "2")
    with builder.config("spark.sql.shuffle.partitions", "4").getOrCreate() as spark:
        spark.read.parquet(path).createOrReplaceTempView("spans")
        results = [[list(row) for row in spark.sql(query).collect()] for query in queries]
        # The driver is one of them.
        executors = spark.sparkContext._jsc.sc().getExecutorMemoryStatus().size() - 1
        if executors != 2:
            sys.exit(f"Spark ran {executors} executors")
        return results


if __name__ == "__main__":
    engine, path, *queries = sys.argv[1:]
    run = {"duckdb": with_duckdb, "spark": with_spark}.get(engine, partial(with_frame, engine))
    print(json.dumps(run(path, queries), default=str))
