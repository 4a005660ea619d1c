#!/bin/bash
# DWARF as packages hold it: shared by dwz under a relative path, in a .dwp package, compressed
# with zstd, and linked by its checksum alone.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

mkdir -p .debug common
compile -DTAG=dwz "$src/../inlined.c" -o dwz
cp dwz twin
dwz -m common/shared -M ../common/shared dwz twin
objcopy --only-keep-debug dwz .debug/dwz
objcopy --strip-all --add-gnu-debuglink=.debug/dwz dwz

compile -DTAG=dwp -gdwarf-4 -gsplit-dwarf "$src/../inlined.c" -o dwp
dwp -e dwp
rm ./*.dwo

compile -DTAG=zstd "$src/../inlined.c" -o zstd
objcopy --compress-debug-sections=zstd zstd

compile -DTAG=crc -Wl,--build-id=none "$src/../inlined.c" -o crc
objcopy --only-keep-debug crc .debug/crc.sym
objcopy --strip-all --add-gnu-debuglink=.debug/crc.sym crc
compile -DTAG=bad -Wl,--build-id=none "$src/../inlined.c" -o crc.sym
script <<< './dwz; ./dwp; ./zstd; ./crc'
