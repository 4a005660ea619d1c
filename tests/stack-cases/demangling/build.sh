#!/bin/bash
# C++ from gcc and clang, and Rust in both of its manglings, each with an inlined frame.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

COMPILER=g++ compile -DTAG=gnu "$src/shapes.cc" -o gnu
COMPILER=clang++ compile -DTAG=llvm "$src/shapes.cc" -o llvm
# Newer compilers keep the older mangling behind a flag for unstable options.
RUSTC_BOOTSTRAP=1 rustc -O -g --crate-name old -C symbol-mangling-version=legacy -Z unstable-options "$src/work.rs"
rustc -O -g --crate-name new -C symbol-mangling-version=v0 "$src/work.rs"
script <<< './gnu; ./llvm; ./old; ./new'
