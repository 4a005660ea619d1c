#!/bin/bash
# Samples with no stack.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile "$chain" -DTAG=alone -DMS=200 -o prog
printf '%q\n' "$out/prog"
