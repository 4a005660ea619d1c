#!/bin/bash
# A program with no section headers: its tables are found through its segments.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile "$chain" -DTAG=bare -DMS=200 -o prog
# Clears e_shoff, then e_shnum and e_shstrndx.
dd if=/dev/zero of=prog bs=1 seek=40 count=8 conv=notrunc status=none
dd if=/dev/zero of=prog bs=1 seek=60 count=4 conv=notrunc status=none
printf '%q\n' "$out/prog"
