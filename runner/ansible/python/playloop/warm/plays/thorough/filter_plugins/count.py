"""Keeps state, which must end with its task."""

from __future__ import annotations

import itertools
from typing import Any

calls = itertools.count(1)


class FilterModule:
    def filters(self) -> dict[str, Any]:
        return {"counted": lambda value: f"{value} {next(calls)}"}
