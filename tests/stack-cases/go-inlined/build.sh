#!/bin/bash
# Stripped Go programs whose calls are inlined: plain, position-independent, and with C before Go's code.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

build=$src/../../programs/go/build.sh
"$build" -ldflags='-s -w' -o plain "$src/main.go"
"$build" -ldflags='-s -w' -buildmode=pie -o pie "$src/main.go"
"$build" -ldflags='-s -w' -o cgo "$src/main.go" "$src/cgo.go"
script <<< './plain; ./pie; ./cgo'
