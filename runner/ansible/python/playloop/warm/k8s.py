"""Keeps the state of the Kubernetes client from crossing into another module, run or process."""

from __future__ import annotations

import functools
import importlib
import os
import pickle
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import yaml

CORE_CLIENT = "ansible_collections.kubernetes.core.plugins.module_utils.k8s.client"
TLS_FILES = ("ca_certs", "cert_file", "key_file")

_connections: dict[str, Any] = {}


def slim() -> None:
    """Trims the client, once it is imported."""
    if "kubernetes" not in sys.modules:
        return
    _defer_typed_apis()
    _share_connections()
    if hasattr(yaml, "CSafeLoader"):  # every task parses the kubeconfig again
        fast = SimpleNamespace(**{**vars(yaml), "safe_load": _load_kubeconfig})
        sys.modules["kubernetes.config.kube_config"].yaml = fast  # type: ignore[attr-defined]


def _load_kubeconfig(source: Any) -> Any:
    is_text = isinstance(source, (str, bytes))
    try:
        return pickle.loads(_parsed(source if is_text else source.read()))
    except yaml.YAMLError:  # the slow parser has the usual words for it
        if not is_text:
            source.seek(0)
        return yaml.safe_load(source)


@functools.cache
def _parsed(text: str | bytes) -> bytes:
    return pickle.dumps(yaml.load(text, yaml.CSafeLoader))


def _share_connections() -> None:
    """Clients with the same TLS settings share a connection. Tokens and impersonation go with each request."""
    rest = sys.modules["kubernetes.client.rest"]
    urllib3 = rest.urllib3

    def pool(**settings: Any) -> Any:
        if not all(isinstance(value, (str, int, type(None))) for value in settings.values()):  # such as a Retry
            return urllib3.PoolManager(**settings)
        try:
            files = [Path(path).read_bytes() for name in TLS_FILES if (path := settings.get(name))]
        except OSError:  # a request will say so
            return urllib3.PoolManager(**settings)
        key = repr((settings, files))
        if key not in _connections:
            _connections[key] = urllib3.PoolManager(**settings)
        return _connections[key]

    vars(rest)["urllib3"] = SimpleNamespace(**{**vars(urllib3), "PoolManager": pool})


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
    _connections.clear()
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
