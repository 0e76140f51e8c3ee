"""Keeps what the parent has loaded from hiding a project's plugins and collections, and the project's out of it."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ansible import constants as C
from ansible.plugins import loader
from ansible.utils.collection_loader import AnsibleCollectionConfig

from playloop.warm import searches

BUILT_IN = os.path.dirname(loader.__file__) + os.sep
OURS = str(Path(__file__).resolve().parents[2]) + os.sep
LOADERS = [plugins for _, plugins in loader.get_all_plugin_loaders()]
# The operator puts one folder of ours last on these paths.
EXTENDED = (loader.module_loader, loader.callback_loader, loader.vars_loader)

# Modules that are imported here only because a parent or a task did so, where ansible-playbook would have none.
borrowed: set[str] = set()


def is_built_in(path: str) -> bool:
    return path.startswith(BUILT_IN)


def is_ours(path: str) -> bool:
    return os.path.realpath(path).startswith(OURS)


def _configured(plugins: Any) -> list[str]:
    return list(plugins.config[:-1] if plugins in EXTENDED else plugins.config)


@contextlib.contextmanager
def only_ours() -> Iterator[None]:
    """Hides the configured folders, whose plugins would carry state from the parent into every run."""
    before = [(plugins, plugins.config) for plugins in LOADERS]
    for plugins in LOADERS:
        plugins.config = plugins.config[len(_configured(plugins)) :]
        plugins._clear_caches()
    yield
    for plugins, folders in before:
        plugins.config, plugins._paths = folders, None
        plugins._get_paths_with_context()  # or each run would


def look_again() -> None:
    """Called as a run starts."""
    for plugins in LOADERS:
        if any(map(os.path.isdir, _configured(plugins))):
            plugins._clear_caches()
    finder = AnsibleCollectionConfig.collection_finder
    finder._n_configured_paths = type(finder)(C.COLLECTIONS_PATHS, C.COLLECTIONS_SCAN_SYS_PATH)._n_configured_paths
    _reload_namespaces_once(finder)


def _reload_namespaces_once(finder: Any) -> None:
    """A namespace notes its folders when it is imported, and the parent knew nothing of this playbook's."""
    namespaces = [sys.modules.get(f"ansible_collections.{name}") for name in ("kubernetes", "operator_sdk")]

    def set_playbook_paths(paths: Any) -> None:
        del finder.set_playbook_paths
        finder.set_playbook_paths(paths)
        searches.forget_files()
        for namespace in filter(None, namespaces):
            with contextlib.suppress(ImportError):  # its folder is gone, and what is imported still works
                importlib.reload(namespace)

    finder.set_playbook_paths = set_playbook_paths


def let_projects_shadow_ours() -> None:
    """A project's plugin beats a built-in one of the same name, unless that was imported first."""
    borrowed.update(sys.modules)
    load = loader.PluginLoader._load_module_source

    def load_from_its_path(plugins: Any, *args: Any, **kwargs: Any) -> Any:
        module, path = load(plugins, *args, **kwargs), kwargs.get("path") or args[1]
        if module.__name__ not in borrowed or is_built_in(path) or not is_built_in(module.__file__):
            return module
        borrowed.remove(module.__name__)
        del sys.modules[module.__name__]
        C.config._plugins.get(plugins.type, {}).pop(module.__name__.rpartition(".")[2], None)
        return load(plugins, *args, **kwargs)

    loader.PluginLoader._load_module_source = load_from_its_path
