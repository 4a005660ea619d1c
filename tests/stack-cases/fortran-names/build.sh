#!/bin/bash
# The procedures of a Fortran module, one of them inlined.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

gfortran -O2 -g -fno-optimize-sibling-calls -c "$src/heat.f90"
gfortran -O2 -g -fno-optimize-sibling-calls "$src/main.f90" heat.o -o prog
printf '%q\n' "$out/prog"
