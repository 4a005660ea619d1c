"""The `sampan` command. It first undoes what the interpreter's start did to the process."""

import contextlib
import os
import signal
import sys

from . import _sampan


def _restore_signals() -> None:
    # Python leaves SIGINT alone where it was ignored. SIGPIPE it ignores, as Rust does.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)


def _restore_locale() -> None:
    # In the C locale Python sets LC_CTYPE, which the command to measure would inherit.
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
        original = [it for it in file.read().split(b"\0") if it.startswith(b"LC_CTYPE=")]
        if original:
            os.environb[b"LC_CTYPE"] = original[0].partition(b"=")[2]
        else:
            os.environb.pop(b"LC_CTYPE", None)


def _fill_standard_streams() -> None:
    # As Rust's start does, lest a recording take a closed one's place and have messages put in it.
    with contextlib.suppress(OSError):
        while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
            os.set_inheritable(descriptor, True)
        os.close(descriptor)


def main() -> int:
    """Runs the command line, and gives its exit status."""
    _restore_signals()
    _restore_locale()
    _fill_standard_streams()
    return _sampan.run_command(["sampan", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
