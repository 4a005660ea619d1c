#!/bin/bash
# Two callers in turn run their own job on a separate stack, which hides them from every sample.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile -pthread "$src/main.c" -o prog
printf '%q\n' "$out/prog"
