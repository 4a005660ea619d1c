#!/bin/bash
# A stripped Go program that calls C. The system's linker puts C first, so Go's code does not start .text.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

go=$src/../../programs/go
"$go/build.sh" -ldflags='-s -w' -o prog "$go/switches.go" "$go/calls.go"
printf '%q 300 call clock\n' "$out/prog"
