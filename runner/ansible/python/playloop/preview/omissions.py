"""Tells the operator what was left out. A file takes that from any worker, and whether or not no_log is set."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Any

from playloop.callback.internals import describe
from playloop.callback.text import MAX_MESSAGE, cut


class Omissions:
    def __init__(self, path: str) -> None:
        self._path = Path(path)

    def add(self, task: Any, why: str) -> None:
        self._append(task=describe(task), why=cut(why, MAX_MESSAGE), nanoseconds=time.time_ns())

    def exist(self) -> bool:
        return self._path.stat().st_size > 0

    def end(self) -> None:
        """Without this line, the operator does not take the list for whole."""
        self._append(ended=True)

    def _append(self, **fields: Any) -> None:
        with self._path.open("ab", buffering=0) as file:  # one write, so that the lines of workers do not mix
            file.write(json.dumps(fields).encode() + b"\n")
