#!/bin/bash
# Two functions with the same instructions, which each linker folds into one. Only the second is called.
# gold's build has no debug data, and the last is folded by gcc itself.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

fold() { compile -ffunction-sections -Wl,--icf=all "$@" "$src/main.c"; }
fold -fuse-ld=lld -o lld
fold -fuse-ld=gold -g0 -o gold
fold -fuse-ld=mold -o mold
compile -DPRIVATE "$src/main.c" -o gcc
script <<< './lld; ./gold; ./mold; ./gcc'
