#!/bin/bash
# Stripped Go programs, which have only Go's own function table. The second is linked as distributions
# do it, by the system's linker, which leaves that table no section of its own.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

export GOCACHE=$out/cache
go build -ldflags='-s -w' -o prog "$src/main.go"
go build -buildmode=pie -ldflags='-s -w -linkmode=external' -o pie "$src/main.go"
script <<'END'
./prog
./pie
END
