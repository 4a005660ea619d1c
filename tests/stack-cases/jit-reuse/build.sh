#!/bin/bash
# One address holds two functions in turn. Another runtime writes its map only as it exits.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile -DMS=400 "$src/../generated.c" -o reuse
compile -DMS=400 -DANNOUNCE_LAST "$src/../generated.c" -o late
script <<< './reuse "JS:*first a.js:1" second; ./late written_last'
