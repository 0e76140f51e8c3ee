"""Appends one result, in the JSON form of commands, to the file that the operator reads when the run has ended."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean
from ansible.plugins.action import ActionBase

DURATION = r"0|(\d+(\.\d+)?(h|ms|m|s))+"
REASON = r"[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?"


class WrongArgumentError(Exception):
    """Its text completes "NAME must be"."""


def mapping(value: Any) -> Any:
    if not isinstance(value, Mapping):
        raise WrongArgumentError("a mapping")
    return value


def flag(value: Any) -> bool:
    try:
        return bool(boolean(value))
    except TypeError:
        raise WrongArgumentError("true or false") from None


def text(value: Any) -> str:
    if isinstance(value, (Mapping, list, tuple, bool)):
        raise WrongArgumentError("text")
    return str(value)


def matching(pattern: str, what: str) -> Callable[[Any], str]:
    def check(value: Any) -> str:
        if isinstance(value, bool) or not re.fullmatch(pattern, str(value)):
            raise WrongArgumentError(what)
        return str(value)

    return check


def names(value: Any) -> list[str]:
    if not isinstance(value, (list, tuple)) or not all(isinstance(name, str) for name in value):
        raise WrongArgumentError("a list of names")
    return list(value)


def conditions(value: Any) -> list[dict[str, str]]:
    shape = "a list of mappings with a type, a status of True, False or Unknown, and perhaps a reason and a message"
    if not isinstance(value, (list, tuple)) or not all(isinstance(each, Mapping) for each in value):
        raise WrongArgumentError(shape)
    for each in value:
        if unknown := sorted(map(str, set(each) - {"type", "status", "reason", "message"})):
            raise WrongArgumentError(f"{shape}, and no {unknown[0]}")
        if not each.get("type") or str(each.get("status")) not in ("True", "False", "Unknown"):
            raise WrongArgumentError(shape)
    return [{key: str(field) for key, field in each.items() if field is not None} for each in value]


# Each argument with its name in the JSON form, and its check.
ARGUMENTS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "status": ("status", mapping),
    "conditions": ("conditions", conditions),
    "remove_conditions": ("removeConditions", names),
    "outputs": ("outputs", mapping),
    "pending": ("pending", flag),
    "message": ("message", text),
    "reason": ("reason", matching(REASON, "one word such as WaitingForDatabase")),
    "requeue_after": ("requeueAfter", matching(DURATION, "a duration such as 30s, 5m or 1h30m")),
    "incomplete": ("incomplete", lambda value: [text(value)]),
    "error": ("error", text),
    "terminal": ("terminal", flag),
}


def plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, (set, frozenset)) else str(value)


def failure(message: str) -> dict[str, Any]:
    return {"failed": True, "changed": False, "msg": message}


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        result: dict[str, Any] = {"type": "result"}
        for name, value in self._task.args.items():
            if name not in ARGUMENTS:
                return failure(f"playloop.core.result has no argument {name}: it takes {', '.join(ARGUMENTS)}")
            field, check = ARGUMENTS[name]
            try:
                if value is not None:
                    result[field] = check(value)
            except WrongArgumentError as wrong:
                return failure(f"the argument {name} of playloop.core.result must be {wrong}")
        if not result.get("error"):
            result.pop("error", None)  # it must not take back an earlier one
            if result.pop("terminal", False):
                return failure("the argument terminal of playloop.core.result needs an error, to say why")
        if "error" in result or result.get("pending"):  # what an earlier call gave is not why the run stops
            result = {"reason": "", "message": "", **result}
        try:
            line = json.dumps(result, default=plain, allow_nan=False)
        except (TypeError, ValueError) as error:
            return failure(f"the status or the outputs of playloop.core.result have no JSON form: {error}")
        if path := os.environ.get("PLAYLOOP_RESULT"):  # not in a role's own tests, which have no operator
            with open(path, "ab", buffering=0) as file:  # one write, since each host's worker appends
                file.write(line.encode() + b"\n")
        return failure(result["error"]) if "error" in result else {"changed": False}
