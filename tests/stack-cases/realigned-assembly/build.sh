#!/bin/bash
# Assembly without unwind tables that realigns its stack and keeps data in rbp: a long kernel with the old
# stack pointer in rbx, as in OpenBLAS, and one with it on the new stack, as in OpenSSL. Their caller needs its rbp back.
# A third pushes other registers before rbp, as BLAKE3 does.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile -fno-omit-frame-pointer "$src/main.c" "$src/kernels.S" -o prog
printf '%q\n' "$out/prog"
