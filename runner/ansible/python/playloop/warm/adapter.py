"""Picks the hooks for this version of Ansible. The Go side starts no parent for a version that it does not know."""

from __future__ import annotations

import importlib
from typing import Any

from ansible.release import __version__

_MODERN = tuple(map(int, __version__.split(".")[:2])) >= (2, 19)

adapter: Any = importlib.import_module("playloop.warm.modern" if _MODERN else "playloop.warm.classic")
