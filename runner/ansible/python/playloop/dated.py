"""What worked with Ansible 2.9 and the Python package openshift, and works no longer."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
from typing import Any

from playloop.installed import import_problem

ADVICE = "see 'Older projects' in Playloop's docs/migrating.md"
# The first version of each that needs no openshift.
CURES = {
    "operator_sdk/util": "operator_sdk.util 0.5.0",
    "community/kubernetes": "kubernetes.core 2.0.0",
    "kubernetes/core": "kubernetes.core 2.0.0",
}


def of_module(name: str, path: str) -> Iterator[str]:
    """These modules guard their import of openshift, and fail when they run."""
    found = re.fullmatch(rf"(.*/ansible_collections/({'|'.join(CURES)})/plugins)/modules/k8s\w*\.py", path)
    if not found:
        return
    shared = os.path.join(found[1], "module_utils", "common.py")
    if (_imports_openshift(path) or _imports_openshift(shared)) and import_problem("openshift"):
        yield (
            f"{name} is from a version of its collection that imports the Python package openshift, "
            f"which is missing: install {CURES[found[2]]} or later; {ADVICE}"
        )


@functools.cache
def _imports_openshift(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return bool(re.search(rb"^\s*import openshift\b|^\s*from openshift[\w.]* import ", file.read(), re.MULTILINE))


def of_arguments(action: str, arguments: dict[str, Any]) -> Iterator[str]:
    if re.fullmatch(r"(ansible\.(builtin|legacy)\.)?(command|shell)", action) and "warn" in arguments:
        yield f"{action} no longer has the option warn, and fails with it: remove it; {ADVICE}"
