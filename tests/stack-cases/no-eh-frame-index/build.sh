#!/bin/bash
# Unwind tables that the linker gave no index.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile "$chain" -DTAG=plain -DMS=200 -Wl,--no-eh-frame-hdr -o prog
printf '%q\n' "$out/prog"
