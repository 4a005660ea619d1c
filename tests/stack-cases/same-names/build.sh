#!/bin/bash
# Two source files that each have a private `helper`, and inline a `step` of their own. Both also inline
# `shared`, which is one function. The second program has no debug data.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

for side in left right; do
    sed "s/SIDE/$side/" "$src/side.c" > "$side.c"
done
compile -I "$src" "$src/main.c" left.c right.c -o prog
compile -I "$src" -g0 "$src/main.c" left.c right.c -o bare
script <<< './prog; ./bare'
