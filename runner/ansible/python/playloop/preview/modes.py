"""Notices a template that asks whether this is a preview. A real run gets another answer, and may do other things."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from typing import Any

from jinja2 import FileSystemLoader

QUESTION = re.compile(r"\bansible_check_mode\b|\bplayloop_run\W+(get\W+)?preview\b")


def asks(text: object) -> bool:
    return isinstance(text, str) and QUESTION.search(text) is not None


def watch(notice: Callable[[str], None]) -> None:
    """Each text goes through one of these methods, also that of a variable which another one names."""
    try:
        engine = importlib.import_module("ansible._internal._templating._engine").TemplateEngine
        _watch_method(engine, "evaluate_expression", notice, sign="")
    except ImportError:  # before 2.19
        engine = importlib.import_module("ansible.template").Templar
        _watch_method(engine, "do_template", notice, sign="{")
    _watch_method(engine, "template", notice, sign="{")
    get_source = FileSystemLoader.get_source

    def watched_include(*args: Any, **kwargs: Any) -> Any:
        found = get_source(*args, **kwargs)
        if asks(found[0]):
            notice(found[0])
        return found

    FileSystemLoader.get_source = watched_include  # type: ignore[method-assign]


def _watch_method(engine: Any, name: str, notice: Callable[[str], None], sign: str) -> None:
    """The sign is what tells a template from a plain text."""
    method = getattr(engine, name)

    def watched(self: Any, *args: Any, **kwargs: Any) -> Any:
        text = args[0] if args else kwargs.get("variable", kwargs.get("expression"))
        if isinstance(text, str) and sign in text and asks(text):
            notice(text)
        return method(self, *args, **kwargs)

    setattr(engine, name, watched)
