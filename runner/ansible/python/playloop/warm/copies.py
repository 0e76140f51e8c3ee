"""Spares a run deep copies that nothing needs."""

from __future__ import annotations

import copy
from typing import Any

from ansible.plugins.loader import lookup_loader

from playloop.warm import tasks
from playloop.warm.adapter import adapter

UNCHANGING = {str, int, float, bool, type(None), type, *adapter.string_types()}


def share_strings() -> None:
    """Ansible copies each file that it has parsed. Its own strings cannot change, any more than Python's."""
    for kind in adapter.string_types():
        kind.__deepcopy__ = lambda text, _: text


def put_off_copy_of_variables() -> None:
    """The lookup template copies them all."""
    lookup_loader.get("template", class_only=True).run.__globals__["deepcopy"] = _copy_variables


def _copy_variables(variables: Any) -> Any:
    """Nothing changes a variable before its task has a worker, so the copy can wait for one."""
    if type(variables) is not dict:
        return copy.deepcopy(variables)
    made = dict(variables)
    tasks.once_in_a_worker(lambda: made.update(deep(made)))
    return made


def deep(value: Any, memo: dict[int, Any] | None = None) -> Any:
    """Is copy.deepcopy, with a short way for plain data."""
    memo, kind = {} if memo is None else memo, type(value)
    if kind is not dict and kind is not list:
        return copy.deepcopy(value, memo)
    if id(value) in memo:
        return memo[id(value)]
    made = memo[id(value)] = value.copy()
    for key, inner in value.items() if kind is dict else enumerate(value):
        if type(inner) not in UNCHANGING:
            made[key] = deep(inner, memo)
    return made
