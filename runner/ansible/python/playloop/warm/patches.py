"""The table of the patches that only make runs faster or smaller. Each can be left out alone.

docs/performance.md has what each replaces and saves, and `make bench CASE=patches` measures that.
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

    def install(self) -> None:
        module, _, function = self.installer.partition(".")
        try:
            getattr(importlib.import_module(f"playloop.warm.{module}"), function)()
        except Exception as error:
            if patching.is_shortage(error):
                raise
            raise NotInstalled(self.name, f"{type(error).__name__}: {error}") from error


# In the order of installation: a later one wraps an earlier one.
# Those that save most come early, since the search for one that does not fit plays with the first few.
PATCHES = (
    Patch("typed-apis", "typed_apis.install"),
    Patch("modules", "modules.install"),
    Patch("stack", "stack.install"),
    Patch("kubeconfig", "k8s.parse_kubeconfig_once"),
    Patch("k8s-folder", "modules.skip_k8s_folder"),
    Patch("template-lookup", "copies.put_off_copy_of_variables"),
    Patch("strings", "copies.share_strings"),
    Patch("keywords", "keywords.read_faster"),
    Patch("task-copies", "keywords.copy_faster"),
    Patch("plugin-search", "searches.remember_plugins"),
    Patch("plugin-lists", "searches.remember_listings"),
    Patch("filter-search", "searches.remember_functions"),
    Patch("templates", "templates.install"),
    Patch("shelf", "shelf.install"),
    Patch("tasks", "tasks.install"),
    Patch("results", "results.install"),
    Patch("object-data", "data.install"),
    Patch("garbage", "garbage.install"),
    Patch("parser", "child.build_parser_once"),
)


def wanted() -> list[Patch]:
    """Returns all but those that the user has switched off."""
    unwanted = os.environ.get(SWITCH, "").replace(",", " ").split()
    known = [patch.name for patch in PATCHES]
    for name in unwanted:
        if name not in known:
            raise ValueError(f"{SWITCH} names {name}, which is no patch: choose from {', '.join(known)}")
    return [patch for patch in PATCHES if patch.name not in unwanted]
