#!/bin/bash
# Calls through the procedure linkage table, whose stubs bfd describes with an expression.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile "$src/callee.c" -shared -fPIC -o libcallee.so
compile "$src/main.c" -L. -lcallee -Wl,-rpath,"$out" -o prog
printf '%q\n' "$out/prog"
