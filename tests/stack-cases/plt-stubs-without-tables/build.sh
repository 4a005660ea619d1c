#!/bin/bash
# Calls through the procedure linkage table, whose stubs lld does not describe.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile "$src/../plt-stubs/callee.c" -shared -fPIC -o libcallee.so
compile "$src/../plt-stubs/main.c" -fuse-ld=lld -L. -lcallee -Wl,-rpath,"$out" -o prog
printf '%q\n' "$out/prog"
