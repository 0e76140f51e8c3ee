"""Finds who has called a deprecated function, without reading the source of each frame.

Since 2.19 Ansible asks inspect for that, whose first answer resolves the path of every module that is loaded.
"""

from __future__ import annotations

import inspect
import sys
from types import FrameType, SimpleNamespace

from playloop.warm.adapter import IS_MODERN


def install() -> None:
    if IS_MODERN:
        from ansible.module_utils._internal import _stack

        _stack._inspect = SimpleNamespace(**{**vars(_stack._inspect), "stack": _frames})


def _frames() -> list[inspect.FrameInfo]:
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        code = frame.f_code
        frames.append(inspect.FrameInfo(frame, code.co_filename, frame.f_lineno, code.co_name, None, None))
        frame = frame.f_back
    return frames
