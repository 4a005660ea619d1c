#!/bin/bash
# gcc folds a public function too: it redirects the calls and leaves a jump behind. With link-time
# optimisation it makes an alias, whose entry in the debug data is in another unit than its code.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile -foptimize-sibling-calls -fno-inline-functions "$src/main.c" -o thunk
compile -flto -fno-inline-functions "$src/main.c" -o linked
script <<< './thunk; ./linked'
