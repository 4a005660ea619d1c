#!/bin/bash
# A handler interrupted by another signal, then a handler on a stack of its own, whose callers are
# not in the kernel's copy.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile "$src/main.c" -o prog
printf '%q\n' "$out/prog"
