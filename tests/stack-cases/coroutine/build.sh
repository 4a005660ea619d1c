#!/bin/bash
# A function of makecontext returns to the first byte of another, which never called it.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile -static "$src/main.c" -o prog
printf '%q\n' "$out/prog"
