#!/bin/bash
# Functions that are attached to a C++20 module, and to one of its partitions.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

cxx() { COMPILER=clang++-19 compile -std=c++20 -fprebuilt-module-path=. "$@"; }
cxx -c "$src/cells.cppm" -fmodule-output=maps.grid-cells.pcm -o cells.o
cxx -c "$src/grid.cppm" -fmodule-output=maps.grid.pcm -o grid.o
cxx "$src/main.cc" grid.o cells.o -o prog
printf '%q\n' "$out/prog"
