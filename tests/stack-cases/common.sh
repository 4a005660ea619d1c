# shellcheck shell=bash disable=SC2034
# The start of every build.sh: enters the output folder, and sets src, out, chain and compile.
set -eu
src=$(cd "$(dirname "$0")" && pwd)
chain=$src/../chain.c
mkdir -p "$1"
cd "$1"
out=$PWD

# Compiles as distributions do, without frame pointers, but keeps every call a frame of its own.
compile() {
    "${COMPILER:-gcc}" -O2 -g -fomit-frame-pointer -fno-optimize-sibling-calls -Wall -Wl,--build-id \
        -I "$src/../../include" "$@"
}

# Makes a script of its input, which runs in the output folder, and prints it as the command to profile.
script() {
    {
        # shellcheck disable=SC2016
        printf '#!/bin/sh\nset -e\ncd "${0%%/*}"\n'
        cat
    } > run
    chmod +x run
    printf '%q\n' "$out/run"
}
