#!/bin/bash
# Frames that no stack copy can span: one of 300 KB, and a smaller one with untouched pages.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile "$src/main.c" -o prog
printf '%q\n' "$out/prog"
