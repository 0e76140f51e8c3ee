"""Keeps the state of the Kubernetes client from crossing into another module, run or process."""

from __future__ import annotations

import functools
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


def parse_kubeconfig_once() -> None:
    """Every task reads it again, with the parser that is written in Python."""
    try:
        from kubernetes.config import kube_config
    except ImportError:  # a project need not have the client
        return
    if hasattr(yaml, "CSafeLoader"):
        kube_config.yaml = SimpleNamespace(**{**vars(kube_config.yaml), "safe_load": _load_kubeconfig})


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


def share_connections() -> None:
    """Clients with the same TLS settings share a connection. Tokens and impersonation go with each request."""
    try:
        from kubernetes.client import rest
    except ImportError:  # a project need not have the client
        return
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
