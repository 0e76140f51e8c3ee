"""What patches share."""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Callable, Iterator
from typing import Any

# Steps that the parent takes once its test play has passed, just before it serves.
last_steps: list[Callable[[], None]] = []


class Changed(Exception):
    """Ansible is not as a patch knows it."""


def expect_only(function: Any, names: str) -> None:
    """A patch that does a function's work itself would miss a new step of it. A new step brings a new name."""
    if new := set(function.__code__.co_names) - set(names.split()):
        raise Changed(f"{function.__qualname__} now uses {', '.join(sorted(new))}")


def is_shortage(error: Exception) -> bool:
    """It passes, so the start must fail and be tried again. To leave something out would slow each run for good."""
    shortages = (errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.ENOMEM, errno.EAGAIN)
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno in shortages)


@contextlib.contextmanager
def skipped_if_broken() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_shortage(error):
            raise
