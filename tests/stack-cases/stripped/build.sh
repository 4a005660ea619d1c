#!/bin/bash
# Stripped code is grouped by function. Its debug links lead to a FIFO and to another build.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile -DMS=150 -DTAG=hidden -DLIBRARY -fPIC -shared "$chain" -o libfoo.so
compile -DMS=150 -DTAG=wrong -DLIBRARY -fPIC -shared "$chain" -o foo.debug
objcopy --strip-all --add-gnu-debuglink=foo.debug libfoo.so
compile -x c - -x none -L. -lfoo -Wl,-rpath,"$out" -o host <<< 'void lib_entry(void); int main(void) { lib_entry(); }'

compile -DMS=150 -DTAG=hidden "$chain" -o bare
objcopy --strip-all --add-gnu-debuglink=foo.debug bare
script <<'END'
mkdir .debug
mkfifo .debug/foo.debug
./host
./bare
END
