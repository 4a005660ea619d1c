#!/bin/bash
# A C library with no unwind tables: the main thread, another thread and a signal handler.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

COMPILER=musl-gcc compile "$src/main.c" -pthread -o prog
printf '%q\n' "$out/prog"
