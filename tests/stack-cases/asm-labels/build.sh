#!/bin/bash
# Assembly with no symbol sizes and no unwind tables. Its labels are no functions, but its local helper is.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

nasm -f elf64 "$src/filters.asm" -o filters.o
compile "$src/main.c" "$src/mixer.S" filters.o -o prog
printf '%q\n' "$out/prog"
