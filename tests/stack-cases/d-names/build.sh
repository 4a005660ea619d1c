#!/bin/bash
# D from gdc: a method, and a template that is inlined.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

gdc -O2 -g -fno-optimize-sibling-calls -fno-weak-templates "$src/ledger.d" -o prog
printf '%q\n' "$out/prog"
