#!/bin/bash
# A deferred function that runs under a panic. The signal handler has made up the call of `sigpanic`, whose
# return address is that of the faulting instruction, and not the one after it.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

"$src/../../programs/go/build.sh" -o prog "$src/main.go"
printf '%q\n' "$out/prog"
