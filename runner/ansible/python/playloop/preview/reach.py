"""Tells what a task can touch, from its module, its arguments and where it runs."""

from __future__ import annotations

import enum
import os
import re
from typing import Any

from ansible.plugins.loader import module_loader


class Reach(enum.Enum):
    PLAY = "only the play itself"
    SCRATCH = "files in the run's temporary folder"
    GATEWAY = "this cluster, through the gateway"
    CLUSTER = "a cluster, in some other way"
    PODS = "the inside of Pods, or their eviction"
    ANYTHING = "anything"


KUBERNETES_COLLECTIONS = {
    *"kubernetes.core community.kubernetes community.okd redhat.openshift kubevirt.core operator_sdk.util".split(),
}
API_MODULES = {
    *"k8s k8s_info k8s_cluster_info k8s_json_patch k8s_log k8s_rollback k8s_scale k8s_service k8s_taint".split(),
    *"helm helm_info k8s_status k8s_event openshift_route kubevirt_vm kubevirt_vm_info kubevirt_vmi_info".split(),
}
POD_MODULES = {"k8s_exec", "k8s_cp", "k8s_drain"}  # the first runs its command even in check mode
PLAY_MODULES = {
    *(f"ansible.builtin.{name}" for name in "add_host debug group_by pause".split()),
    "operator_sdk.util.osdk_metric",
}
# These write to the path in one of their arguments, and nowhere else.
FILE_MODULES = {f"ansible.builtin.{name}" for name in "blockinfile copy file lineinfile replace template".split()}

KUBECONFIG_ARGUMENTS = ("kubeconfig", "kubeconfig_path")
SERVER_ARGUMENTS = ("host", "context", "kube_context", "proxy")
SERVER_VARIABLES = re.compile(r"KUBECONFIG|K8S_AUTH_.*|HELM_KUBE.*|KUBERNETES_(MASTER|SERVICE_.*)")


def module_of(task: Any) -> str:
    """Returns the full name of a task's module. A project's own has no collection, whatever it is called."""
    found = module_loader.find_plugin_with_context(task.action, collection_list=task.collections)
    return str(found.resolved_fqcn or task.action)


def reach_of(action: Any, has_dry_run: bool) -> Reach:
    module = module_of(action._task)
    collection, _, name = module.rpartition(".")
    if collection in KUBERNETES_COLLECTIONS and name in POD_MODULES:
        return Reach.PODS
    if collection in KUBERNETES_COLLECTIONS and name in API_MODULES:
        return Reach.GATEWAY if has_dry_run and _runs_here(action) and _uses_our_kubeconfig(action) else Reach.CLUSTER
    if module in PLAY_MODULES:
        return Reach.PLAY
    if _runs_here(action) and _writes_scratch(module, action._task.args):
        return Reach.SCRATCH
    return Reach.ANYTHING


def _runs_here(action: Any) -> bool:
    """Another host, and another user, has a kubeconfig and a temporary folder of its own."""
    return action._connection.transport == "local" and not action._connection.become


def _uses_our_kubeconfig(action: Any) -> bool:
    arguments, ours = action._task.args, os.environ.get("KUBECONFIG")
    if any(arguments.get(name) is not None for name in SERVER_ARGUMENTS):
        return False
    if any(arguments.get(name) not in (None, ours) for name in KUBECONFIG_ARGUMENTS):
        return False
    environment: dict[str, Any] = {}
    action._compute_environment_string(environment)
    return all(value == os.environ.get(name) for name, value in environment.items() if SERVER_VARIABLES.fullmatch(name))


def _writes_scratch(module: str, arguments: dict[str, Any]) -> bool:
    paths = [str(arguments[name]) for name in ("path", "dest", "destfile", "name") if arguments.get(name)]
    if module == "ansible.builtin.tempfile":
        return all(_is_scratch(path) for path in paths) and os.sep not in str(arguments.get("prefix"))
    if module == "kubernetes.core.helm_template":  # in check mode it renders nothing
        return not arguments.get("output_dir") or _is_scratch(str(arguments["output_dir"]))
    is_link = module == "ansible.builtin.file" and "src" in arguments
    if module not in FILE_MODULES or is_link or "validate" in arguments:  # that is a command
        return False
    return bool(paths) and all(_is_scratch(path) for path in paths)


def _is_scratch(path: str) -> bool:
    folder = os.path.realpath(os.environ["TMPDIR"])
    return os.path.isabs(path) and "$" not in path and os.path.realpath(path).startswith(folder + os.sep)
