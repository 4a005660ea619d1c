#!/bin/bash
# Libraries that are mapped from inside other files: two from one archive, and one from the end of the program.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

for tag in first second payload; do
    compile -DTAG=$tag -shared -fPIC -nostdlib -Wl,-e,entry "$src/library.c" -o $tag.so
done
compile "$src/main.c" -o prog
echo "no binary" > archive
# append FILE LIBRARY: prints where it starts, which is at a page of any size.
append() {
    truncate --size=%64K "$1"
    stat --format=%s "$1"
    cat "$2" >> "$1"
    rm "$2"
}
script <<< "exec ./prog archive $(append archive first.so) archive $(append archive second.so) prog $(append prog payload.so)"
