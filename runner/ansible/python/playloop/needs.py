"""What a module or a template needs and does not have: plugins, collections and Python packages."""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Iterator

import jinja2
from ansible import constants as C
from ansible.errors import AnsiblePluginRemovedError
from ansible.plugins import loader
from jinja2 import nodes

from playloop import dated, unknown
from playloop.installed import import_problem

# These guard their imports and fail only when they run, so their source does not tell.
PACKAGES = {
    "k8s_json_patch": ["kubernetes", "jsonpatch"],
    "k8s": ["kubernetes"],
    "json_query": ["jmespath"],
    "ipaddr": ["netaddr"],
}
JINJA = jinja2.Environment(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"])


def of_module(name: str, collections: list[str] | None) -> Iterator[str]:
    try:
        path = loader.module_loader.find_plugin(name, collection_list=collections)
        found = path or loader.action_loader.find_plugin(name, collection_list=collections)
    except AnsiblePluginRemovedError:
        path = found = None
    if not found:
        yield unknown.explain("module", name, collections)
        return
    yield from dated.of_module(name, path or "")
    yield from _missing_packages(name, _imports(path) if path and path.endswith(".py") else [])


def of_template(source: str) -> Iterator[tuple[int, str]]:
    if source.startswith("#jinja2:"):  # which may choose other delimiters
        return
    try:
        # In a task, Ansible doubles the backslashes of an expression. Neither form changes what parses.
        tree = JINJA.parse(source.replace("\\\\", "").replace("\\x", "x").replace("\\u", "u").replace("\\N", "N"))
    except jinja2.TemplateSyntaxError as error:
        if not (C.config.get_config_value("DEFAULT_JINJA2_EXTENSIONS") and "unknown tag" in str(error)):
            yield error.lineno, f"bad Jinja: {error.message}"
        return
    for node in tree.find_all((nodes.Filter, nodes.Test, nodes.Call)):
        if isinstance(node, (nodes.Filter, nodes.Test)):
            kind, name = type(node).__name__.lower(), node.name
        elif (looked_up := _lookup_name(node)) is not None:
            kind, name = "lookup", looked_up
        else:
            continue
        for problem in _of_plugin(kind, name):
            yield node.lineno, problem


def _lookup_name(call: nodes.Node) -> str | None:
    function, arguments = getattr(call, "node", None), getattr(call, "args", None)
    if getattr(function, "name", None) in ("lookup", "query", "q") and arguments:
        return getattr(arguments[0], "value", None)
    return None


def _of_plugin(kind: str, name: str) -> Iterator[str]:
    if name in {"filter": JINJA.filters, "test": JINJA.tests}.get(kind, ()):
        return
    try:
        found = getattr(loader, f"{kind}_loader").get(name, **({"class_only": True} if kind == "lookup" else {}))
    except ImportError as error:
        yield f"the {kind} {name} cannot be loaded: {error}: install that with `{sys.executable} -m pip install`"
        return
    except Exception:
        found = None
    if found or name.startswith("ansible.builtin.") and name.rpartition(".")[2] in {*JINJA.filters, *JINJA.tests}:
        yield from _missing_packages(name, [])
    else:
        yield unknown.explain(kind, name, None)


def _missing_packages(name: str, imported: list[str]) -> Iterator[str]:
    short = name.rpartition(".")[2]
    for package in {*imported, *PACKAGES.get(short, PACKAGES["k8s"] if short.startswith("k8s_") else ())}:
        if _cached_import_problem(package):
            yield f"{name} needs the Python package {package}: install it with `{sys.executable} -m pip install`"


_cached_import_problem = functools.cache(import_problem)


@functools.cache
def _imports(path: str) -> list[str]:
    """Returns the packages that a module imports without a guard, or with one that reports a missing library."""
    with open(path, "rb") as file:
        source = file.read()
    statements: list[ast.stmt] = []
    for node in ast.parse(source, path).body:
        own_guard = isinstance(node, ast.Try) and "/library/" in path and b"missing_required_lib" in source
        statements += node.body if isinstance(node, ast.Try) and own_guard else [node]
    names = [alias.name for node in statements if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in statements if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    return sorted({name.partition(".")[0] for name in names} - {"ansible", "ansible_collections"})
