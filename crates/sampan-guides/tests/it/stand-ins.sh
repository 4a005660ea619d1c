# shellcheck shell=bash
# What runs before a guide's commands: stand-ins for those that a test must not run as they are.
set -eu -o pipefail

# The test runs such a line as root.
sudo() { "$@"; }

# The server is this machine.
ssh() { shift; "$@"; }

# apt install PACKAGE...: scripts/setup has installed them, so these are their names.
apt() { shift; dpkg-query --show "$@"; }

# cargo run ... --example NAME -- ARGUMENT...: the test has put the example on PATH.
cargo() {
    while [ "$1" != --example ]; do shift; done
    "$2" "${@:4}"
}

# docker run --cap-add CAPABILITY IMAGE COMMAND...: the command, as root with that capability alone.
docker() {
    [ "$1 $2 $4" = "run --cap-add IMAGE" ]
    setpriv --bounding-set "-all,+$(echo "$3" | tr '[:upper:]' '[:lower:]')" "${@:5}"
}

# In place of a reader who sends SIGUSR2 some time later, and ends the recorder once it has saved.
save_and_stop() {
    until (((16#$(sed -n 's/^SigCgt:\t//p' "/proc/$1/status") & 0x4800) == 0x4800)); do sleep 0.02; done
    rm -f perf.data.2*
    kill -USR2 "$1"
    until compgen -G 'perf.data.2*'; do kill -0 "$1"; sleep 0.02; done
    kill "$1"
    wait "$1"
}
