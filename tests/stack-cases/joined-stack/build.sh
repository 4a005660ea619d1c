#!/bin/bash
# A descent of about 200 KiB that works on its way down, so that deep samples can be joined to
# earlier ones.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile "$src/main.c" -o prog
printf '%q\n' "$out/prog"
