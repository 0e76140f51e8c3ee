"""The table of the patches that only make runs faster or smaller. Each can be left out alone.

docs/performance.md has what each saves, and `make bench CASE=patches` measures that.
A patch that finds Ansible changed raises as it is installed, or makes the test play fail.
"""

from __future__ import annotations

import importlib
import os
from typing import NamedTuple

from playloop.warm import patching

SWITCH = "PLAYLOOP_WARM_WITHOUT"


class NotInstalled(Exception):
    def __init__(self, patch: str, reason: str) -> None:
        super().__init__(f"the patch {patch} does not fit: {reason}")
        self.patch, self.reason = patch, reason


class Patch(NamedTuple):
    name: str
    installer: str  # imported only if it is wanted, since its own imports may be what has changed
    replaces: str

    def install(self) -> None:
        module, _, function = self.installer.partition(".")
        try:
            getattr(importlib.import_module(f"playloop.warm.{module}"), function)()
        except Exception as error:
            if patching.is_shortage(error):
                raise
            raise NotInstalled(self.name, f"{type(error).__name__}: {error}") from error


# In the order of installation: a later one wraps an earlier one.
PATCHES = (
    Patch("typed-apis", "typed_apis.install", "the imports of kubernetes.client"),
    Patch("stack", "stack.install", "inspect.stack, where Ansible finds who has used something deprecated"),
    Patch("api-connections", "k8s.share_connections", "PoolManager in kubernetes.client.rest"),
    Patch("kubeconfig", "k8s.parse_once", ""),
    Patch("tls", "k8s.load_tls", ""),
    Patch("modules", "modules.install", "ActionBase._execute_module"),
    Patch("k8s-folder", "modules.skip_k8s_folder", "ActionBase._early_needs_tmp_path"),
    Patch("string-copies", "copies.share_strings", ""),
    Patch("template-lookup", "copies.postpone_for_templates", "deepcopy in the lookup template"),
    Patch("keywords", "keywords.read_faster", "Attribute.__get__ and __set__, FieldAttribute.__get__"),
    Patch("task-copies", "keywords.copy_faster", "FieldAttributeBase.copy"),
    Patch("plugin-search", "searches.remember_plugins", "PluginLoader.find_plugin_with_context"),
    Patch("connection-list", "searches.remember_connections", "connection_loader.all"),
    Patch("plugin-options", "searches.remember_lack_of_options", "PluginLoader._load_config_defs"),
    Patch("filter-search", "searches.remember_functions", "get of filter_loader and test_loader"),
    Patch("templates", "templates.install", "AnsibleEnvironment.compile and compile_expression"),
    Patch("shelf", "shelf.install", "nothing: it keeps what modules and templates have compiled"),
    Patch("tasks", "tasks.install", "WorkerProcess"),
    Patch("results", "results.install", "StrategyBase._queue_task"),
    Patch("object-data", "data.install", "DataLoader.load_from_file"),
    Patch("garbage", "garbage.install", "the thresholds of Python's garbage collector"),
    Patch("parser", "child.parser_once", ""),
)


def wanted() -> list[Patch]:
    """Returns all but those that the user has switched off."""
    unwanted = os.environ.get(SWITCH, "").replace(",", " ").split()
    known = [patch.name for patch in PATCHES]
    for name in unwanted:
        if name not in known:
            raise ValueError(f"{SWITCH} names {name}, which is no patch: choose from {', '.join(known)}")
    return [patch for patch in PATCHES if patch.name not in unwanted]
