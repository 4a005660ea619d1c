#!/bin/bash
# Each program is written into the same inode, with and without build ids.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

for tag in one two; do
    compile -DMS=200 -DTAG=$tag "$chain" -o $tag.bin
done
for tag in six ten; do
    compile -DMS=200 -DTAG=$tag -Wl,--build-id=none "$chain" -o $tag.bin
done
script <<'END'
for tag in one two six ten; do
    cat $tag.bin > app
    chmod +x app
    ./app
done
: > app
END
