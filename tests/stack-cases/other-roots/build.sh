#!/bin/bash
# A program under chroot with its debug file, and one with no build id on overlayfs, where stat and
# the kernel's records disagree about the device.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

mkdir -p jail/usr/lib/debug/bin jail/bin lower upper merged
compile -DTAG=jailed -static "$src/../inlined.c" -o jail/bin/app
objcopy --only-keep-debug jail/bin/app jail/usr/lib/debug/bin/app.sym
objcopy --strip-all --add-gnu-debuglink=jail/usr/lib/debug/bin/app.sym jail/bin/app
compile -DTAG=layered -Wl,--build-id=none "$src/../inlined.c" -o lower/app
cat > contained <<'END'
unshare --root=jail /bin/app
mount -t tmpfs none upper
mount -t overlay -o lowerdir=upper:lower none merged
merged/app
END
script <<< 'unshare --map-root-user --mount sh -e contained'
