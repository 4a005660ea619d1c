#!/bin/bash
# 200 frames in about 16 KiB (fits a large stack copy, so must reach main), then about 200 KiB
# (cannot fit; the top must survive).
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile "$src/main.c" -o prog
printf '%q\n' "$out/prog"
