#!/bin/bash
# Each linker lays segments out in its own way, so file offsets and addresses differ.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile -DTAG=bfd -Wl,-z,noseparate-code "$src/../inlined.c" -o bfd
for linker in gold lld mold; do
    compile -DTAG=$linker -fuse-ld=$linker "$src/../inlined.c" -o $linker
done
script <<< './bfd; ./gold; ./lld; ./mold'
