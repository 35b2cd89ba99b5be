"""The one error that users see without a traceback."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class InputError(Exception):
    """Something the user can put right. The message names the cause and the cure."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


@contextmanager
def exit_with_cause() -> Iterator[None]:
    """For a command's outermost level."""
    try:
        yield
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        cure = (
            "Free some space"
            if error.errno == errno.ENOSPC
            else "Check the path and its permissions"
        )
        sys.exit(f"Error: {error}. {cure}, and run it again.")
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
