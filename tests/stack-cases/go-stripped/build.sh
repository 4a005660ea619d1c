#!/bin/bash
# A stripped Go program, which has only Go's own function table.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

GOCACHE=$out/cache go build -ldflags='-s -w' -o prog "$src/main.go"
printf '%q\n' "$out/prog"
