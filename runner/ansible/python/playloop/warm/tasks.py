"""Runs a task in the playbook's own process, where Ansible would fork a worker for it.

A worker's changes to memory die with it. So a task runs here only if its action
is known to make none, it gets copies of its data, and the project's own plugins
are loaded afresh for the next one.
"""

from __future__ import annotations

import inspect
import os
import sys
from types import SimpleNamespace
from typing import Any

from ansible.plugins import loader, strategy

from playloop.warm import k8s, modules
from playloop.warm.adapter import adapter

COLLECTIONS = {"", "ansible.builtin", "ansible.legacy", "kubernetes.core", "operator_sdk.util"}
ACTIONS = {
    *"assert debug fail gather_facts include_role include_tasks include_vars set_fact set_stats shell template".split(),
    *" ".join([*modules.IN_PLACE.values(), *modules.FORKED.values()]).split(),
}
TEMPLATE_PLUGINS = (loader.filter_loader, loader.lookup_loader, loader.test_loader)
BUILT_IN = os.path.dirname(loader.__file__)


class InlineWorker:
    """Stands where the strategy expects a process, and has finished by the time start returns."""

    exitcode = 0
    pid = None

    def __init__(self, job: SimpleNamespace) -> None:
        self._job = job

    def start(self) -> None:
        job, original = self._job, self._job.task
        job.task = original.copy(exclude_parent=True, exclude_tasks=True)
        job.task._parent = original._parent
        job.play_context, job.task_vars = job.play_context.copy(), dict(job.task_vars)
        adapter.run_task(job)
        k8s.forget_default()  # a lookup may have set one
        _forget_own_plugins()

    def is_alive(self) -> bool:
        return False

    def close(self) -> None:
        """There is no process to release."""


def install() -> None:
    worker_process = strategy.WorkerProcess
    signature = inspect.signature(worker_process)

    def worker(*args: Any, **kwargs: Any) -> Any:
        job = SimpleNamespace(**signature.bind(*args, **kwargs).arguments)
        return InlineWorker(job) if _is_plain(job) else worker_process(*args, **kwargs)

    strategy.WorkerProcess = worker


def _is_plain(job: SimpleNamespace) -> bool:
    task, variables, actions = job.task, job.task_vars, loader.action_loader
    collection, _, name = task.action.rpartition(".")
    return (
        name in ACTIONS
        and COLLECTIONS.issuperset([collection] if collection else task.collections or ())
        and not any(os.path.exists(f"{folder}/{name}.py") for folder in actions._extra_dirs + actions.config)
        and len(variables.get("ansible_play_hosts_all", ())) == 1
        and variables.get("ansible_connection", task.connection) == "local"
        and not (task.async_val or task.timeout or task.become or task.delegate_to or variables.get("ansible_become"))
    )


def _forget_own_plugins() -> None:
    """A project's filter, test or lookup may keep state that it expects to lose with the worker."""
    for plugins in TEMPLATE_PLUGINS:
        own = [path for path in plugins._module_cache if not path.startswith(BUILT_IN) and not _is_vouched_for(path)]
        for path in own:
            sys.modules.pop(plugins._module_cache.pop(path).__name__, None)
        if own:
            for cache in ("_cached_non_collection_wrappers", "_loaded_j2_file_maps"):  # the name depends on the version
                getattr(plugins, cache, {}).clear()


def _is_vouched_for(path: str) -> bool:
    return any(f"/ansible_collections/{name}/" in path for name in ("kubernetes/core", "community/general", "ansible"))
