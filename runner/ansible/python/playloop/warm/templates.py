"""Compiles each Jinja text once. The code holds no value of any variable, so later runs take it from the shelf."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable
from types import CodeType
from typing import Any

from ansible.plugins import loader
from jinja2 import compiler, nodes

from playloop.warm import patching, shelf
from playloop.warm.adapter import adapter

# All that the lexer and the code generator read from an environment.
SETTINGS = operator.attrgetter(
    *(f"{tag}_{side}_string" for tag in ("block", "variable", "comment") for side in ("start", "end")),
    *"line_statement_prefix line_comment_prefix trim_blocks lstrip_blocks newline_sequence".split(),
    *"keep_trailing_newline optimized autoescape finalize is_async sandboxed __class__".split(),
)

_compiled: dict[Any, CodeType] = {}


class _Compiling(threading.local):
    expression: str | None = None  # its text, since the compiler gets only its tree
    one_offs = 0  # counts what makes code good for one use only
    functions: set[tuple[str, str]] | None = None  # the filters and tests that the code calls


_compiling = _Compiling()


def install() -> None:
    patching.last_steps.append(_compiled.clear)  # the test play has had none of the project's filters
    environment = adapter.jinja_environment()
    compile_source, compile_expression = environment.compile, environment.compile_expression

    def compile_once(env: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
        text, _compiling.expression = source if isinstance(source, str) else _compiling.expression, None
        if text is None or kwargs:
            return compile_source(env, source, *args, **kwargs)
        recipe = repr((str.__str__(text), isinstance(source, str), args, _settings(env)))
        key = (recipe, *loader.filter_loader._extra_dirs, None, *loader.test_loader._extra_dirs)
        if code := _compiled.get(key) or _from_shelf(env, recipe):
            _compiled[key] = code
            return code
        one_offs, outer, _compiling.functions = _compiling.one_offs, _compiling.functions, set()
        try:
            code = compile_source(env, source, *args)
            if _compiling.one_offs == one_offs:
                _compiled[key] = code
                _shelve(env, recipe, code, sorted(_compiling.functions))
        finally:
            _compiling.functions = outer
        return code

    def name_expression(env: Any, source: str, *args: Any, **kwargs: Any) -> Any:
        _compiling.expression = source
        try:
            return compile_expression(env, source, *args, **kwargs)
        finally:
            _compiling.expression = None

    environment.compile, environment.compile_expression = compile_once, name_expression
    nodes._FilterTestCommon.as_const = _noting_calls(nodes._FilterTestCommon.as_const)  # type: ignore[method-assign]
    finder: Any = compiler.DependencyFinderVisitor
    finder.visit_Filter = _noting_names(finder.visit_Filter, "filters")
    finder.visit_Test = _noting_names(finder.visit_Test, "tests")
    for kind in (loader.filter_loader, loader.test_loader):
        kind.get = _noting_gaps(kind.get)


def _settings(env: Any) -> Any:
    """A template's first line can set any of them to any literal, so they need not be hashable."""
    return SETTINGS(env), list(env.extensions), adapter.escapes_backslashes()


def _shelve(env: Any, recipe: str, code: CodeType, functions: list[tuple[str, str]]) -> None:
    # A project's own extension may have been edited by the next run.
    if all(name.startswith("jinja2.ext.") for name in env.extensions) and (calls := _calls(env, functions)) is not None:
        shelf.put(recipe.encode(), (code, functions, calls))


def _from_shelf(env: Any, recipe: str) -> CodeType | None:
    """Another run may have had other filters, or other versions of them."""
    code, functions, calls = shelf.get(recipe.encode()) or (None, [], [])
    return code if _calls(env, functions) == calls else None


def _calls(env: Any, functions: list[tuple[str, str]]) -> list[str] | None:
    """Says what each function takes as its first argument, which is all that code knows of it."""
    try:
        return [repr(getattr(getattr(env, kind)[name], "jinja_pass_arg", None)) for kind, name in functions]
    except Exception:  # one is missing or broken, and the compiler has the words for that
        return None


def _noting_names(visit: Callable[..., Any], kind: str) -> Callable[..., Any]:
    def noting(finder: Any, node: Any) -> Any:
        if _compiling.functions is not None:
            _compiling.functions.add((kind, str(node.name)))
        return visit(finder, node)

    return noting


def _noting_calls(as_const: Callable[..., Any]) -> Callable[..., Any]:
    """Jinja calls a filter of constants as it compiles, and puts the result in the code, be it random or the time."""

    def noting(*args: Any, **kwargs: Any) -> Any:
        try:
            value = as_const(*args, **kwargs)
        except nodes.Impossible as error:
            if error.__cause__ and not isinstance(error.__cause__, nodes.Impossible):  # it was called, and failed
                _compiling.one_offs += 1
            raise
        _compiling.one_offs += 1
        return value

    return noting


def _noting_gaps(get: Callable[..., Any]) -> Callable[..., Any]:
    """Code calls a filter in the way that the filter asks for. A missing one may yet be installed."""

    def noting(name: str, *args: Any, **kwargs: Any) -> Any:
        try:
            found = get(name, *args, **kwargs)
        except Exception:
            _compiling.one_offs += 1
            raise
        _compiling.one_offs += found is None and "." in name
        return found

    return noting
