#!/bin/bash
# Frames that need more than the stack and frame pointers: a realigned stack, a frame address kept
# in memory, one in a callee-saved register that the callee reuses, and one in a scratch register.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile "$src/main.c" "$src/frames.S" -o prog
printf '%q\n' "$out/prog"
