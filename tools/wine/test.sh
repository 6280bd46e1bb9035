#!/usr/bin/env bash
# The tests of the Windows build, under Wine. Left out are the command's `run` tests, which need a Windows cargo.
set -euo pipefail
cd "$(dirname "$0")/../.."
export RUNNER=$PWD/tools/wine/retry.sh

# One set of packages throughout, so that each dependency is built once.
cargo=(tools/wine/cargo.sh test --locked --workspace --exclude ringtrace-loom-tests --exclude ringtrace-macros)
tests=()
for test in tests/*.rs tests/*/main.rs cli/tests/*/main.rs; do
  name=$(basename "${test%/main.rs}" .rs)
  [ "$name" = run ] || tests+=(--test "$name")
done
"${cargo[@]}" --no-run
"${cargo[@]}" --lib --bins "${tests[@]}" "$@"
