"""Reads a module and the module_utils that Ansible would pack with it, and says whether a fork can run them.

A run reads each file once, as Ansible packs each module once. Compiling takes
longer than most modules run, so runs share that work through the shelf.
"""

from __future__ import annotations

import ast
import functools
import importlib.util
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from ansible import module_utils
from ansible.executor import module_common
from ansible.plugins.loader import module_utils_loader

from playloop.installed import collection_dir
from playloop.warm import shelf

BUILT_IN_HELPERS = os.path.dirname(module_utils.__file__)
# Code that uses these finds itself or its files, or starts itself again, by the archive that Ansible packs.
NEEDS_ARCHIVE = set("__file__ __spec__ __loader__ respawn_module multiprocessing _modlib_path EmbedManager".split())
# Ansible takes only this name for the configured interpreter, and passes on any flags.
PYTHON_SHEBANG = re.compile(rb"#!\s*(\S*/)?python\s*")


class Unfit(Exception):
    """Says why a task needs a new interpreter."""


class Source(NamedTuple):
    code: CodeType
    imports: list[tuple[str, list[str]]]  # a module, which may be relative, and the names taken from it
    obstacle: str


class Helper(NamedTuple):
    code: CodeType | None  # None for a folder without __init__.py
    is_package: bool


@dataclass(frozen=True)
class Module:
    code: CodeType
    package: str
    helpers: dict[str, Helper] = field(default_factory=dict)
    in_place: bool = False

    def execute(self, namespace: dict[str, Any]) -> None:
        namespace.update(__package__=self.package, __file__=self.code.co_filename)
        exec(self.code, namespace)


class Importer:
    """Serves a module's helpers in its fork. Python's own importer would leave files in the project."""

    def __init__(self, helpers: dict[str, Helper]) -> None:
        self._helpers = helpers

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        helper, loader = self._helpers.get(name), self
        return ModuleSpec(name, loader, is_package=helper.is_package) if helper else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """A plain module will do."""

    def exec_module(self, helper: ModuleType) -> None:
        if code := self._helpers[helper.__name__].code:
            helper.__file__ = code.co_filename
            exec(code, vars(helper))


def forget() -> None:
    """Called last in the parent, which must hold no file of the project."""
    _module.cache_clear()
    _read.cache_clear()
    _shadowed.cache_clear()


def package_of(path: str) -> str:
    found = re.search(r".*/(ansible_collections/\w+/\w+/plugins/modules(/\w+)*)/[^/]+$", path)
    return found[1].replace("/", ".") if found else "ansible.modules"


def module(path: str) -> Module:
    """Raises Unfit if only a new interpreter gives Ansible's result."""
    return _module(path, _own_helper_folders())


def shadowed_helper() -> str | None:
    """Names a module_utils of the project's that replaces another. The parent may have imported that one."""
    return _shadowed(_own_helper_folders())


def _own_helper_folders() -> tuple[str, ...]:
    return (*module_utils_loader._extra_dirs, *module_utils_loader.config)


@functools.cache
def _shadowed(folders: tuple[str, ...]) -> str | None:
    own = [entry for folder in folders if os.path.isdir(folder) for entry in os.listdir(folder)]
    taken = {entry.removesuffix(".py") for entry in os.listdir(BUILT_IN_HELPERS)} if own else set()
    for entry in own:
        if not entry.startswith("__") and entry.removesuffix(".py") in taken:
            return entry
    return None


@functools.cache
def _module(path: str, folders: tuple[str, ...]) -> Module:
    with open(path, "rb") as file:
        text = file.read()
    first_line = text.partition(b"\n")[0]
    if module_common.REPLACER in text or not module_common.NEW_STYLE_PYTHON_MODULE_RE.search(text):
        raise Unfit("it is not a Python module that imports module_utils")
    if first_line.startswith(b"#!") and not PYTHON_SHEBANG.fullmatch(first_line):
        raise Unfit("its first line names an interpreter of its own, and not /usr/bin/python")
    if re.search(rb"(?m)^METADATA\b", text):
        raise Unfit("it has METADATA")
    found = Module(_read(path).code, package_of(path))
    _Collector(folders, found.helpers).follow(path, found.package)
    return found


class _Collector:
    def __init__(self, folders: tuple[str, ...], helpers: dict[str, Helper]) -> None:
        self._folders, self._helpers = (*folders, BUILT_IN_HELPERS), helpers
        self._seen: set[str] = set()

    def follow(self, path: str, package: str) -> None:
        source = _read(path)
        if source.obstacle:
            raise Unfit(f"{os.path.basename(path)} uses {source.obstacle}")
        for imported, names in source.imports:
            name = importlib.util.resolve_name(imported, package)
            parts = name.split(".")
            if parts[0] not in ("ansible", "ansible_collections") or parts[1:3] == ["module_utils", "six"]:
                continue
            root = 2 if parts[0] == "ansible" else 5
            if parts[root - 1 : root] != ["module_utils"]:
                raise Unfit(f"it imports {name}, which is no module_utils")
            for end in range(root + 1, len(parts) + 1):
                self._add(parts[:end], root, required=True)
            for inner in names:  # a submodule, or else something that the module defines
                self._add([*parts, inner], root, required=len(parts) == root)

    def _add(self, parts: list[str], root: int, required: bool) -> None:
        name = ".".join(parts)
        if name in sys.modules or name in self._seen:
            return
        stems = [os.path.join(folder, *parts[root:]) for folder in self._roots(parts)]
        files = [path for stem in stems for path in (f"{stem}/__init__.py", f"{stem}.py") if os.path.isfile(path)]
        if files:
            self._seen.add(name)
            is_package = files[0].endswith("/__init__.py")
            if not files[0].startswith(BUILT_IN_HELPERS):
                self._helpers[name] = Helper(_read(files[0]).code, is_package)
            self.follow(files[0], name if is_package else name.rpartition(".")[0])
        elif any(map(os.path.isdir, stems)):
            self._helpers[name] = Helper(None, True)
        elif required:
            raise Unfit(f"it imports {name}, which is missing or has moved")

    def _roots(self, parts: list[str]) -> tuple[str, ...]:
        if parts[0] == "ansible":
            return self._folders
        if not (folder := collection_dir(".".join(parts[1:3]))):
            return ()
        routing = sys.modules[".".join(parts[:3])]._collection_meta.get("plugin_routing") or {}
        if ".".join(parts[5:]) in (routing.get("module_utils") or ()):
            raise Unfit(f"it imports {'.'.join(parts)}, which has moved or is deprecated")
        return (os.path.join(folder, "plugins", "module_utils"),)


@functools.cache
def _read(path: str) -> Source:
    with open(path, "rb") as file:
        text = file.read()
    if path.startswith(tempfile.gettempdir() + os.sep):  # that is the run's own
        return _compile(text, path)
    origin = os.fsencode(path) + b"\0" + text
    if kept := shelf.get(origin):
        return Source(*kept)
    source = _compile(text, path)
    shelf.put(origin, tuple(source))
    return source


def _compile(text: bytes, path: str) -> Source:
    tree = ast.parse(text, path)
    imports: list[tuple[str, list[str]]] = []
    used = set()
    for node in _reachable(tree):
        if isinstance(node, ast.Import):
            imports += [(alias.name, []) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports.append(("." * node.level + (node.module or ""), [alias.name for alias in node.names]))
        elif isinstance(node, ast.Name):
            used.add(node.id)
        elif isinstance(node, ast.Attribute) and node.attr in ("respawn_module", "EmbedManager"):
            used.add(node.attr)
    used.update(word for name, names in imports for word in (name.partition(".")[0], *names))
    if path.startswith(BUILT_IN_HELPERS):
        used.discard("multiprocessing")  # they take only its threads
    return Source(compile(tree, path, "exec", dont_inherit=True), imports, min(used & NEEDS_ARCHIVE, default=""))


def _reachable(tree: ast.AST) -> Iterator[ast.AST]:
    """Leaves out what is there only for a type checker."""
    pending = [tree]
    while pending:
        node = pending.pop()
        yield node
        for_types = isinstance(node, ast.If) and re.fullmatch(r"(\w+\.)?TYPE_CHECKING", ast.unparse(node.test))
        pending.extend(node.orelse if isinstance(node, ast.If) and for_types else ast.iter_child_nodes(node))
