#!/bin/bash
# Stripped Go programs whose calls are inlined: plain, position-independent, and with C before Go's code.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

# Go takes long to build its library, so the cases share a cache, and take turns to fill it.
GOCACHE=$(realpath -m "$src/../../../target/go-cache")
export GOCACHE GOTOOLCHAIN=local
mkdir -p "$GOCACHE"
exec 9> "$GOCACHE/lock"
flock 9
"${GO:-go}" build -ldflags='-s -w' -o plain "$src/main.go"
"${GO:-go}" build -ldflags='-s -w' -buildmode=pie -o pie "$src/main.go"
"${GO:-go}" build -ldflags='-s -w' -o cgo "$src/main.go" "$src/cgo.go"
script <<< './plain; ./pie; ./cgo'
