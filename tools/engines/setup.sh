#!/bin/sh
# sh setup.sh          -> DuckDB, pyarrow, pandas and Polars (needs python3 and pip)
# sh setup.sh --spark  -> also Spark (needs Java 17)
set -eu
cd "$(dirname "$0")"
[ -d py/duckdb ] || python3 -m pip install -q --only-binary :all: --target py duckdb==2.0.1
[ -d py/pyarrow ] || python3 -m pip install -q --only-binary :all: --target py pyarrow==27.0.0 pandas==3.1.2 polars==2.2.0
[ "${1:-}" != --spark ] || [ -d py/pyspark ] || python3 -m pip install -q --target py pyspark==4.3.0
