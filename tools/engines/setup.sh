#!/bin/sh
# sh setup.sh          -> DuckDB (needs python3 and pip)
# sh setup.sh --spark  -> also Spark (needs Java 17)
set -eu
cd "$(dirname "$0")"
[ -d py/duckdb ] || python3 -m pip install -q --only-binary :all: --target py duckdb==2.0.1
[ "${1:-}" != --spark ] || [ -d py/pyspark ] || python3 -m pip install -q --target py pyspark==4.3.0
