#!/usr/bin/env bash
# Runs a test binary under Wine. Now and then Wine fails to start a child process, with ERROR_INTERNAL_ERROR (1359),
# before any of its code runs. Only that failure gets the binary another try.
log=$(mktemp)
trap 'rm -f "$log"' EXIT
for _ in 1 2 3; do
  wine "$@" >"$log" 2>&1 </dev/null
  status=$?
  cat "$log"
  ((status)) && grep -aq 'Os { code: 1359' "$log" || break
done
exit $status
