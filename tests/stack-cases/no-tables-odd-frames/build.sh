#!/bin/bash
# Code without tables whose frame pointer misleads: a realigned frame holds only a copy of its
# return address, and the other functions leave their caller's frame pointer in place.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile -c "$src/frames.S"
compile -fno-omit-frame-pointer "$src/main.c" frames.o -o prog
printf '%q\n' "$out/prog"
