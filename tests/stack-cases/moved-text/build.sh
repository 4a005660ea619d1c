#!/bin/bash
# Code that is copied into anonymous memory at its own address, as for huge pages, keeps its names.
# Other code that then takes its place does not get them.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile "$src/main.c" -o prog
printf '%q\n' "$out/prog"
