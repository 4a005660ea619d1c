#!/bin/bash
# OpenSSL's SHA-512. With AVX2, its unwind table finds the caller through a word below the stack pointer.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

script <<'END'
openssl speed -seconds 1 -bytes 65536 -evp sha512 >/dev/null 2>&1
END
