"""Keeps the state of the Kubernetes client from crossing into another module, run or process."""

from __future__ import annotations

import importlib
import os
import sys
from types import SimpleNamespace
from typing import Any

import yaml

CORE_CLIENT = "ansible_collections.kubernetes.core.plugins.module_utils.k8s.client"


def slim() -> None:
    """Trims the client, once it is imported."""
    if "kubernetes" not in sys.modules:
        return
    _defer_typed_apis()
    if hasattr(yaml, "CSafeLoader"):  # every task parses the kubeconfig again
        fast = SimpleNamespace(**{**vars(yaml), "safe_load": lambda stream: yaml.load(stream, yaml.CSafeLoader)})
        sys.modules["kubernetes.config.kube_config"].yaml = fast  # type: ignore[attr-defined]


def _defer_typed_apis() -> None:
    """The typed APIs and their models take 25 MiB, and modules use few of them. The others are imported on use."""
    prefix, kept = ("kubernetes.client.api.", "kubernetes.client.models."), ("core_v1_api", "version_api")
    dropped = {name for name in sys.modules if name.startswith(prefix) and not name.endswith(kept)}

    def defer(package: Any) -> None:
        homes = {
            name: getattr(value, "__module__", getattr(value, "__name__", "")) for name, value in vars(package).items()
        }
        homes = {name: home for name, home in homes.items() if home in dropped}

        def load(name: str) -> Any:
            if name not in homes:
                raise AttributeError(f"module {package.__name__!r} has no attribute {name!r}")
            module = importlib.import_module(homes[name])
            return getattr(module, name, module)

        for name in homes:
            delattr(package, name)
        package.__getattr__ = load

    for package in ("kubernetes.client", "kubernetes.client.api", "kubernetes.client.apis", "kubernetes.client.models"):
        if package in sys.modules and not hasattr(sys.modules[package], "__getattr__"):
            defer(sys.modules[package])
    for name in dropped:
        del sys.modules[name]


def pools_clients() -> bool:
    """Since 2.4, kubernetes.core keys its clients by their whole configuration, impersonation included."""
    return isinstance(getattr(sys.modules.get(CORE_CLIENT), "_pool", None), dict)


def forget_connections() -> None:
    """Two processes must not share one TLS connection."""
    if pools_clients():
        sys.modules[CORE_CLIENT]._pool.clear()


def forget_default() -> None:
    """Loading a kubeconfig makes it the default, whose credentials a task with other options would inherit."""
    if kubernetes := sys.modules.get("kubernetes"):
        kubernetes.client.Configuration._default = None


def reset() -> None:
    if kubernetes := sys.modules.get("kubernetes"):
        location = os.environ.get("KUBECONFIG", "~/.kube/config")  # read at import
        kubernetes.config.KUBE_CONFIG_DEFAULT_LOCATION = location
        kubernetes.config.kube_config.KUBE_CONFIG_DEFAULT_LOCATION = location
        kubernetes.config.kube_config._temp_files.clear()
