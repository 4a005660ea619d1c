#!/bin/bash
# Two plugins take turns at one address; a sample belongs to whichever was mapped at its time.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile -DMS=50 -DTAG=red -DLIBRARY -fPIC -shared "$chain" -o libred.so
compile -DMS=50 -DTAG=tan -DLIBRARY -fPIC -shared "$chain" -o libtan.so
compile "$src/host.c" -Wl,-rpath,\$ORIGIN -ldl -o host
printf '%q\n' "$out/host"
