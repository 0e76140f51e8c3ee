"""Remembers within one run where plugins were found. Ansible searches the disk again for each task and each filter."""

from __future__ import annotations

import collections
import copy
import functools
import os
from typing import Any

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
