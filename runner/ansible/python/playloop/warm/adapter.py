"""Picks the hooks by the templating that this Ansible has, which is new since ansible-core 2.19.

Each hook imports the private names that it needs, so that one that has moved stops only the patch that uses it.
"""

from __future__ import annotations

import importlib
from typing import Any

from ansible import template

IS_MODERN = hasattr(template, "trust_as_template")

adapter: Any = importlib.import_module("playloop.warm.modern" if IS_MODERN else "playloop.warm.classic")
