"""Turns values into text of a bounded size, in which the operator can still mask a secret."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

try:  # since 2.22, Ansible hides its secrets only as it shows a text, and not in errors or in the names of tasks
    from ansible.module_utils.secrets import mask_secrets
except ImportError:
    mask_secrets = str

CUT_MARK = " [cut]"  # the operator knows it, and masks a secret that ends there
MAX_MESSAGE = 16 * 1024
MAX_LABEL = 200
MAX_BRIEF = 500


def plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, (set, frozenset)) else str(value)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=plain, ensure_ascii=False)


def cut(text: str, limit: int) -> str:
    text = mask_secrets(text)
    return text if len(text) <= limit else text[:limit] + CUT_MARK


def cut_middle(text: str, limit: int) -> str:
    """Keeps the end too, where the cause is if Ansible has quoted a template."""
    text = mask_secrets(text)
    return text if len(text) <= limit else f"{text[: limit // 2]}{CUT_MARK} {text[-(limit // 2) :]}"


def last_lines(output: Any, limit: int = 500) -> str:
    """Keeps whole lines from the end, so that no secret loses its beginning."""
    text = str(output or "").strip()
    if len(text) <= limit:
        return text
    start = text.find("\n", len(text) - limit)
    lines = text[start + 1 :] if start >= 0 else text[text.rfind("\n") + 1 :]
    return (CUT_MARK.strip() + " " if len(lines) < len(text) else "") + cut(lines, limit)


def brief(value: Any) -> str:
    """Shows the beginning of a value. Strings are not escaped, so that a secret keeps the form that is masked."""
    text = ""
    for piece in pieces(value):
        if len(text := text + piece) > MAX_BRIEF:
            break
    return cut(text, MAX_BRIEF)


def pieces(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield "{"
        for index, (key, inner) in enumerate(value.items()):
            yield f"{', ' if index else ''}{key}: "
            yield from pieces(inner)
        yield "}"
    elif isinstance(value, (list, tuple)):
        yield "["
        for index, inner in enumerate(value):
            yield ", " if index else ""
            yield from pieces(inner)
        yield "]"
    else:
        yield str(value)
