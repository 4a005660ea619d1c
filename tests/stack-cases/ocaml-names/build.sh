#!/bin/bash
# Native OCaml: a function of the standard library, one of the program, and an operator.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

cp "$src/tally.ml" .
ocamlopt -g -inline 0 tally.ml -o prog
printf '%q\n' "$out/prog"
