#!/bin/bash
# Unwind tables only in a compressed .debug_frame, in the program and in a library's separate
# debug file.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

flags=(-fno-asynchronous-unwind-tables -fno-unwind-tables -gz -DMS=200)
compile "${flags[@]}" "$chain" -DTAG=split -DLIBRARY -shared -fPIC -o libsplit.so
objcopy --only-keep-debug libsplit.so libsplit.debug
objcopy --strip-all --add-gnu-debuglink=libsplit.debug libsplit.so
compile "${flags[@]}" "$src/main.c" -L. -lsplit -Wl,-rpath,"$out" -o prog
printf '%q\n' "$out/prog"
