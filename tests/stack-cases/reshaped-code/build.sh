#!/bin/bash
# One address holds generated code with three kinds of frame in turn, so what is read there after a
# sample is often not what ran. The frames cover return addresses of calls that are over.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile "$src/main.c" -o prog
compile -fno-omit-frame-pointer "$src/main.c" -o framed
script <<< './prog; ./framed'
