"""Keeps the state of the Kubernetes client from crossing into another module, run or process."""

from __future__ import annotations

import os
import sys

CORE_CLIENT = "ansible_collections.kubernetes.core.plugins.module_utils.k8s.client"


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
