#!/bin/bash
# Generated code that keeps no frame pointer, under callers that do. A step by frame pointer would
# skip the nearest of them.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile -fno-omit-frame-pointer "$src/main.c" -o prog
printf '%q\n' "$out/prog"
