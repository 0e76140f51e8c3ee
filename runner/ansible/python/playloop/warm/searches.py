"""Remembers what was found out about plugins. Ansible searches the disk again for each task and each filter."""

from __future__ import annotations

import collections
import copy
import functools
import os
from typing import Any

from ansible import constants as C
from ansible.plugins import loader

JINJA_LOADERS = (loader.filter_loader, loader.test_loader)

_found: dict[Any, dict[Any, Any]] = collections.defaultdict(dict)  # by loader
_functions: dict[Any, dict[str, Any]] = {kind: {} for kind in JINJA_LOADERS}


def forget_files() -> None:
    """Called wherever another process may have installed or removed a plugin."""
    _found.clear()


def forget(kind: Any) -> None:
    _found.pop(kind, None)
    _functions.get(kind, {}).clear()


@functools.cache
def _forget_with_ansible() -> None:
    os.register_at_fork(after_in_parent=forget_files, after_in_child=forget_files)
    clear = loader.PluginLoader._clear_caches

    def clear_all(kind: Any) -> None:
        forget(kind)
        clear(kind)

    loader.PluginLoader._clear_caches = clear_all


def remember_plugins() -> None:
    _forget_with_ansible()
    find = loader.PluginLoader.find_plugin_with_context

    def find_once(kind: Any, name: str, *args: Any, collection_list: Any = None, **kwargs: Any) -> Any:
        known, key = _found[kind], (name, repr((args, kwargs, collection_list)))
        if key in known:
            return copy.copy(known[key])
        if collection_list is not None:
            kwargs["collection_list"] = collection_list
        found = find(kind, name, *args, **kwargs)
        # A search that warns does so each time.
        if not (found.deprecated or getattr(found, "error_list", None) or getattr(found, "raw_error_list", None)):
            known[key] = copy.copy(found)
        return found

    loader.PluginLoader.find_plugin_with_context = find_once


def remember_listings() -> None:
    _list_connections_once()
    _note_lack_of_options()


def _list_connections_once() -> None:
    """Ansible lists them whenever it gathers a task's variables."""
    _forget_with_ansible()
    kind, list_all = loader.connection_loader, loader.connection_loader.all

    def list_once(*args: Any, **kwargs: Any) -> Any:
        if args or kwargs != {"path_only": True}:
            return list_all(*args, **kwargs)
        known = _found[kind]
        if "paths" not in known:
            known["paths"] = list(list_all(path_only=True))
        return iter(known["paths"])

    kind.all = list_once


def _note_lack_of_options() -> None:
    """Ansible parses a plugin's documentation until that has defined options, and some have none."""
    define, without_options = loader.PluginLoader._load_config_defs, set()

    def define_once(kind: Any, name: str, module: Any, path: str) -> None:
        if (module, name) not in without_options:
            define(kind, name, module, path)
            if not C.config.has_configuration_definition(kind.type, name):
                without_options.add((module, name))

    loader.PluginLoader._load_config_defs = define_once


def remember_functions() -> None:
    _forget_with_ansible()
    for kind in JINJA_LOADERS:
        _remember_functions(kind)


def _remember_functions(kind: Any) -> None:
    """A short name is in a folder that Ansible reads only once, or is Jinja's own, which takes longest to find out."""
    get, known = kind.get, _functions[kind]

    def get_once(name: str, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            return get(name, *args, **kwargs)
        if name in known:
            return known[name]
        found = get(name)
        if "." not in name and (found is None or "/ansible_collections/" not in found._original_path):
            known[name] = found
        return found

    kind.get = get_once
