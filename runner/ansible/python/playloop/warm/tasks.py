"""Runs a task in the playbook's own process, where Ansible would fork a worker for it.

A worker's changes to memory die with it. So a task runs here only if all the
code that it can reach is known to make none, and it gets copies of the rest.
"""

from __future__ import annotations

import inspect
import os
from types import SimpleNamespace
from typing import Any

from ansible.plugins import loader, strategy

from playloop.warm import modules
from playloop.warm.adapter import adapter

COLLECTIONS = {"", "ansible.builtin", "ansible.legacy", "kubernetes.core", "operator_sdk.util"}
ACTIONS = {
    *"assert debug fail gather_facts include_role include_tasks include_vars set_fact set_stats shell template".split(),
    *" ".join([*modules.IN_PLACE.values(), *modules.FORKED.values()]).split(),
}
PLUGIN_LOADERS = (loader.action_loader, loader.filter_loader, loader.lookup_loader, loader.test_loader)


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

    def is_alive(self) -> bool:
        return False

    def close(self) -> None:
        """There is no process to release."""


def install() -> None:
    worker_process = strategy.WorkerProcess
    signature = inspect.signature(worker_process)
    configured_plugins = any(os.path.isdir(path) and os.listdir(path) for each in PLUGIN_LOADERS for path in each.config)

    def worker(*args: Any, **kwargs: Any) -> Any:
        job = SimpleNamespace(**signature.bind(*args, **kwargs).arguments)
        # A project's own filter or lookup may keep state that it expects to lose.
        own_plugins = configured_plugins or any(each._extra_dirs for each in PLUGIN_LOADERS)
        return InlineWorker(job) if not own_plugins and _is_plain(job) else worker_process(*args, **kwargs)

    strategy.WorkerProcess = worker


def _is_plain(job: SimpleNamespace) -> bool:
    task, variables = job.task, job.task_vars
    collection, _, name = task.action.rpartition(".")
    return (
        name in ACTIONS
        and COLLECTIONS.issuperset([collection] if collection else task.collections or ())
        and len(variables.get("ansible_play_hosts_all", ())) == 1
        and variables.get("ansible_connection", task.connection) == "local"
        and not (task.async_val or task.timeout or task.become or task.delegate_to or variables.get("ansible_become"))
    )
