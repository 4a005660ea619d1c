#!/bin/bash
# Other mount and pid namespaces, gone before the recording ends. Inside, a path holds another
# program than outside, and the debug folder and /tmp are private.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

mkdir -p bin
compile -DTAG=outside "$src/../inlined.c" -o bin/app
compile -DTAG=inside "$src/../inlined.c" -o inside
compile -DTAG=byid -Wl,--build-id=0xabcdef0123456789 "$src/../inlined.c" -o byid
objcopy --only-keep-debug byid byid.sym
strip byid
compile -DMS=120 "$src/../generated.c" -o jit
cat > contained <<'END'
mount -t tmpfs none bin
mount -t tmpfs none /usr/lib/debug
mkdir -p /usr/lib/debug/.build-id/ab
cp byid.sym /usr/lib/debug/.build-id/ab/cdef0123456789.debug
cp inside bin/app
bin/app
./byid
mount -t tmpfs none /tmp
./jit contained_jit
END
script <<< 'unshare --map-root-user --mount --pid --fork sh -e contained'
