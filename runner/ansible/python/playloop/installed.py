"""What this Ansible and this Python have installed."""

from __future__ import annotations

import importlib
import os


def collection_dir(name: str) -> str | None:
    """Returns the folder of a collection. Ansible's plugin loader must be initialised."""
    try:
        package = importlib.import_module(f"ansible_collections.{name}")
    except (ImportError, ValueError):
        return None
    return os.path.dirname(package.__file__ or "")


def import_problem(name: str) -> str | None:
    try:
        importlib.import_module(name)
    except Exception as error:  # a broken package can raise anything
        return f"{type(error).__name__}: {error}"
    return None
