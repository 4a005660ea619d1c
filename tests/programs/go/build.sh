#!/bin/bash
# build.sh ARGUMENT...: runs `go build`, or that of $GO. Go takes long to build its library, so all tests share a cache,
# and take turns to fill it.
set -eu
GOCACHE=$(realpath -m "$(dirname "$0")/../../../target/go-cache")
export GOCACHE GOTOOLCHAIN=local
mkdir -p "$GOCACHE"
exec flock "$GOCACHE/lock" "${GO:-go}" build "$@"
