#!/bin/bash
# Libraries with no path: one in a memfd, and one deleted before it is loaded.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile -DMS=150 -DTAG=memfd -DLIBRARY -fPIC -shared "$chain" -o memfd.so
compile -DMS=150 -DTAG=gone -DLIBRARY -fPIC -shared -Wl,--build-id=none "$chain" -o gone.so
compile "$src/host.c" -ldl -o host
script <<< 'cp gone.so temp.so; ./host'
