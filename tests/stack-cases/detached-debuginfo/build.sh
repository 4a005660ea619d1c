#!/bin/bash
# Names kept outside the binary: .gnu_debuglink, MiniDebugInfo, and an inlined frame known only to a
# .dwo file.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

mkdir -p .debug
compile -DMS=170 -DTAG=link "$chain" -o linked
objcopy --only-keep-debug --compress-debug-sections linked .debug/linked.dbg
objcopy --strip-all --add-gnu-debuglink=.debug/linked.dbg linked

compile -DMS=170 -DTAG=mini "$chain" -o mini
objcopy --only-keep-debug mini mini.syms
objcopy --strip-debug mini.syms
xz -0f mini.syms
objcopy --strip-all --add-section .gnu_debugdata=mini.syms.xz mini
rm mini.syms.xz

compile -gsplit-dwarf -c "$src/split.c" -o split.o
compile split.o -o split

cat > run <<'END'
#!/bin/sh
set -e
cd "${0%/*}"
./linked
./mini
./split
END
chmod +x run
printf '%q\n' "$out/run"
