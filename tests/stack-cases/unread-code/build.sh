#!/bin/bash
# The program of reshaped-code, with the recorder stopped until it has ended. Its generated code cannot be
# read then, and a stale frame pointer and return address lie on top of one of its frames.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile -fno-omit-frame-pointer "$src/../reshaped-code/main.c" -o framed
script <<'END'
trap 'kill -CONT $PPID' EXIT
kill -STOP $PPID
./framed
END
