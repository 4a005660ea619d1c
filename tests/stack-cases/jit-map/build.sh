#!/bin/bash
# Generated code with a frame pointer but no unwind table, named in /tmp/perf-PID.map.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile "$src/main.c" -o prog
printf '%q\n' "$out/prog"
