# shellcheck shell=bash
# Names the folder, outside the checkout, that scripts/setup fills, and puts its tools on PATH.
cache=${SAMPAN_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/sampan-tests}
export SAMPAN_TEST_CACHE=$cache
export PATH=$cache/bin:$PATH
