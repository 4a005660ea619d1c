#!/bin/bash
# Code with neither unwind tables nor frame pointers: only its instructions tell its frames.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile "$src/../no-tables/main.c" -g0 -fno-asynchronous-unwind-tables -fno-unwind-tables -o prog
printf '%q\n' "$out/prog"
