"""The plugins that are known to leave nothing behind in memory, so that a task needs no worker for them."""

from __future__ import annotations

import os
from typing import Any

from ansible.plugins import loader

from playloop.warm.plugins import is_built_in, is_ours

BUILT_IN_ACTIONS = {
    *"assert debug fail include_vars set_fact set_stats validate_argument_spec".split(),
    *"assemble command copy fetch gather_facts normal shell template unarchive uri".split(),
}
# Their filters and tests are plain functions of their arguments. Their lookups are not.
PURE_FILTERS = ("community/general/", "ansible/")


def plugin(kind: Any, path: str) -> bool:
    if is_built_in(path):
        return kind is not loader.action_loader or os.path.basename(path)[: -len(".py")] in BUILT_IN_ACTIONS
    _, in_collection, inner = path.rpartition("/ansible_collections/")
    if kind in (loader.filter_loader, loader.test_loader) and in_collection and inner.startswith(PURE_FILTERS):
        return True
    if in_collection and inner.startswith("playloop/core/"):
        return is_ours(path)
    return bool(in_collection) and inner.startswith("kubernetes/core/")


def action(name: str, collections: list[str] | None) -> bool:
    """Most modules have no action of their own, and get the built-in one."""
    path = loader.action_loader.find_plugin(name, collection_list=collections)
    return not path or plugin(loader.action_loader, path)
