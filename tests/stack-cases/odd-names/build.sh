#!/bin/bash
# Paths and symbols with spaces, semicolons and bytes that are not UTF-8.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

folder=$'a b\xff;\n (deleted)'
mkdir -p "$folder"
compile -DMS=120 -DTAG=odd "$chain" -o prog
objcopy --redefine-sym 'odd_outer=two words;one' --redefine-sym $'odd_leaf=caf\xe9' prog "$folder/1 (deleted)"
compile -DMS=120 -DTAG=linked "$chain" -o prog
objcopy --only-keep-debug prog "$folder/"$'d \xfe'
objcopy --strip-all --add-gnu-debuglink="$folder/"$'d \xfe' prog "$folder/2 é"
strip prog -o "$folder/"$'3 \xfd'
script <<'END'
for program in ./a*/[123]*; do "$program"; done
END
