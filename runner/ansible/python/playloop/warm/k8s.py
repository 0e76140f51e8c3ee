"""Keeps the state of the Kubernetes client from crossing into another module, run or process."""

from __future__ import annotations

import functools
import os
import pickle
import sys
from types import SimpleNamespace
from typing import Any

import yaml

CORE_CLIENT = "ansible_collections.kubernetes.core.plugins.module_utils.k8s.client"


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
