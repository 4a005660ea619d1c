#!/bin/bash
# With line tables only, inlined functions have no path. Two in one file are both called `new`.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

rustc -O -C debuginfo=line-tables-only "$src/main.rs" -o prog
printf '%q\n' "$out/prog"
