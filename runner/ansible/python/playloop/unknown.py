"""Why Ansible cannot find a module, a filter, a test or a lookup, and what would mend that."""

from __future__ import annotations

import glob
import os
from typing import Any

from ansible.utils.collection_loader import AnsibleCollectionConfig
from ansible.utils.collection_loader._collection_finder import _get_collection_metadata

from playloop import dated
from playloop.installed import collection_dir

OWN = ("ansible.builtin", "ansible.legacy")


def explain(kind: str, name: str, collections: list[str] | None) -> str:
    folder = "modules" if kind == "module" else kind
    target, tombstone = _follow_routes(folder, name)
    if kind == "module":  # some had only an action
        tombstone = tombstone or _follow_routes("action", name)[1]
    collection, _, short = target.rpartition(".")
    if tombstone:
        return f"the {kind} {name} was removed: {tombstone.get('warning_text', '').rstrip('.')}; {dated.ADVICE}"
    if collection == "community.kubernetes" and "." in name:
        return f"the {kind} {name} has moved: write kubernetes.core.{short}; {dated.ADVICE}"
    if "." not in name:
        return _of_short_name(kind, folder, name, collection, collections or [])
    if _is_missing(collection):
        return _install(kind, name, "needs", collection)
    return _no_such(kind, name)


def _of_short_name(kind: str, folder: str, name: str, routed: str, listed: list[str]) -> str:
    # The routing table has only the names of Ansible 2.9, and most of kubernetes.core is younger.
    likely = "kubernetes.core" if name.partition("_")[0] in ("k8s", "helm") else routed
    holders = _installed_with(folder, name)
    if likely in holders or holders and not _is_missing(likely):
        old = f"; {dated.ADVICE}" if "community.kubernetes" in listed else ""
        holder = likely if likely in holders else holders[0]
        return f"there is no {kind} {name} under that short name: write {holder}.{name}{old}"
    for collection in (likely, *listed):
        if _is_missing(collection) and collection != "community.kubernetes":
            return _install(kind, name, "likely needs", collection)
    return _no_such(kind, name)


def _follow_routes(folder: str, name: str) -> tuple[str, Any]:
    """Returns the full name that Ansible's routing tables lead to, and its tombstone if it was removed."""
    name = name.removeprefix("ansible.legacy.")
    name = name if name.count(".") >= 2 else f"ansible.builtin.{name}"
    seen = set()
    while name not in seen:
        seen.add(name)
        namespace, collection, short = name.split(".", 2)
        if collection_dir(f"{namespace}.{collection}") is not None:
            routes = _get_collection_metadata(f"{namespace}.{collection}").get("plugin_routing") or {}
            route = (routes.get(folder) or {}).get(short) or {}
            if "tombstone" in route:
                return name, route["tombstone"]
            name = route.get("redirect", name)
    return f"{namespace}.{collection}.{short.rpartition('.')[2]}", None


def _installed_with(folder: str, name: str) -> list[str]:
    pattern = os.path.join("ansible_collections", "*", "*", "plugins", folder, glob.escape(name) + ".py")
    roots = (glob.escape(root) for root in AnsibleCollectionConfig.collection_paths)
    return sorted({".".join(path.split(os.sep)[-5:-3]) for root in roots for path in glob.glob(f"{root}/{pattern}")})


def _is_missing(collection: str) -> bool:
    return collection not in OWN and not collection_dir(collection)


def _install(kind: str, name: str, needs: str, collection: str) -> str:
    return f"the {kind} {name} {needs} a missing collection: run `ansible-galaxy collection install {collection}`"


def _no_such(kind: str, name: str) -> str:
    return f"there is no {kind} {name}: correct the name, or install its collection"
