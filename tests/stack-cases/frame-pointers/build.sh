#!/bin/bash
# The kernel's walk of frame pointers.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile "$chain" -DTAG=framed -DMS=200 -fno-omit-frame-pointer -o prog
printf '%q\n' "$out/prog"
