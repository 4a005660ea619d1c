"""The exceptions. Each is also the built-in one that a caller would catch."""


class Error(Exception):
    """Any failure of sampan's. Its text says what failed, why, and what to do about it."""


class InvalidInputError(Error, ValueError):
    """The request makes no sense as given: an unknown event, say, or options that conflict."""


class InvalidDataError(Error, ValueError):
    """A file is not a recording, or is damaged."""


class PermissionDeniedError(Error, PermissionError):
    """This user may not do that."""


class NotFoundError(Error, FileNotFoundError, ProcessLookupError):
    """The file, process, thread, cgroup or CPU does not exist."""


class CommandNotFoundError(NotFoundError):
    """The command to measure does not exist."""


class CommandNotRunnableError(PermissionDeniedError):
    """The command to measure exists, but cannot be run."""


class UnsupportedError(Error, OSError):
    """This hardware, kernel or process cannot do that."""


class ExhaustedError(Error, OSError):
    """Descriptors, locked memory, counters or breakpoint slots have run out."""


class InputOutputError(Error, OSError):
    """Any other failure of input or output."""


for _class in [it for it in globals().values() if isinstance(it, type)]:
    _class.__module__ = "sampan"


def from_os_error(action: str, cause: OSError) -> Error:
    """The error "cannot `action`: what the system said"."""
    kind: type[InputOutputError | NotFoundError | PermissionDeniedError] = InputOutputError
    if isinstance(cause, FileNotFoundError):
        kind = NotFoundError
    elif isinstance(cause, PermissionError):
        kind = PermissionDeniedError
    error = kind(f"cannot {action}: {cause.strerror or cause}")
    error.errno = cause.errno
    return error
