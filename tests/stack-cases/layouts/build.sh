#!/bin/bash
# Programs at a fixed address, static ones, and one whose code lies far from its file offset.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile -DTAG=fixed -no-pie "$src/../inlined.c" -o fixed
compile -DTAG=alone -static "$src/../inlined.c" -o alone
compile -DTAG=moved -static-pie "$src/../inlined.c" -o moved
compile -DTAG=far -Wl,--section-start=.text=0x3456780 "$src/../inlined.c" -o far
script <<< './fixed; ./alone; ./moved; ./far'
