#!/bin/bash
# The main thread exits first; the survivor then loads a library and runs 50 threads of 5 ms each.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile -DMS=250 -DTAG=late -DLIBRARY -fPIC -shared "$chain" -o liblate.so
compile -pthread "$src/main.c" -ldl -o prog
printf '%q %q\n' "$out/prog" "$out/liblate.so"
