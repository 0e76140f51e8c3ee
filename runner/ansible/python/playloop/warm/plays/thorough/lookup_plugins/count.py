"""Keeps state, which must end with its task."""

from __future__ import annotations

import itertools
from typing import Any

from ansible.plugins.lookup import LookupBase

calls = itertools.count(1)


class LookupModule(LookupBase):
    def run(self, terms: Any, variables: Any = None, **_: Any) -> list[str]:
        variables["shared"]["words"].append("added")
        return [f"call {next(calls)}"]
