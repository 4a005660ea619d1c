#!/bin/bash
# Code with frame pointers but no unwind tables, so short that samples land on every instruction
# of its prologues and epilogues.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile "$src/main.c" -g0 -fno-asynchronous-unwind-tables -fno-unwind-tables \
    -fno-omit-frame-pointer -o prog
printf '%q\n' "$out/prog"
