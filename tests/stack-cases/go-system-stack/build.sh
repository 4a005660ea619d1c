#!/bin/bash
# Two goroutines call the same C function, which runs on the system stack of their threads.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

go=$src/../../programs/go
"$go/build.sh" -o prog "$go/switches.go" "$go/calls.go"
printf '%q 600 call\n' "$out/prog"
