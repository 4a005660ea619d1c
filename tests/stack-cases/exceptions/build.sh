#!/bin/bash
# On its way to a handler, the C++ runtime writes the handler's frame over its own return address.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

COMPILER=g++ compile "$src/main.cc" -o prog
printf '%q\n' "$out/prog"
