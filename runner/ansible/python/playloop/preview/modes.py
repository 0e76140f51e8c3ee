"""Notices a template that asks whether this is a preview. A real run gets another answer, and may do other things."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable
from typing import Any

QUESTION = re.compile(r"\bansible_check_mode\b|\bplayloop_run\W+(get\W+)?preview\b")


def asks(text: object) -> bool:
    return isinstance(text, str) and QUESTION.search(text) is not None


def watch(notice: Callable[[str], None]) -> None:
    """Each text goes through one of these methods, also that of a variable which another one names."""
    try:
        engine = importlib.import_module("ansible._internal._templating._engine").TemplateEngine
    except ImportError:  # before 2.19
        engine = importlib.import_module("ansible.template").Templar
    template, evaluate = engine.template, getattr(engine, "evaluate_expression", None)

    def watched_template(self: Any, variable: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(variable, str) and "{" in variable and asks(variable):
            notice(variable)
        return template(self, variable, *args, **kwargs)

    engine.template = watched_template
    if evaluate is None:
        return

    def watched_expression(self: Any, expression: Any, *args: Any, **kwargs: Any) -> Any:
        if asks(expression):
            notice(expression)
        return evaluate(self, expression, *args, **kwargs)

    engine.evaluate_expression = watched_expression
