#!/bin/bash
# Frames the kernel supplies: time spent in the vDSO, then in a handler above an asynchronous signal
# frame.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile "$src/main.c" -o prog
printf '%q\n' "$out/prog"
