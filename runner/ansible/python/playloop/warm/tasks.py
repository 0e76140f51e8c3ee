"""Runs a task in the playbook's own process, where Ansible would fork a worker for it.

A worker's changes to memory die with it. So a task stays here only while it uses
plugins that are known to make none. Just before it would use any other, it forks:
the fork finishes the task as its worker, and this process drops it. Nothing is done twice.
"""

from __future__ import annotations

import copy
import functools
import inspect
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

from ansible.plugins import loader, strategy
from ansible.utils.display import Display

from playloop.warm import garbage, k8s, plugins, results, searches, vouched
from playloop.warm.adapter import adapter

# What these find is not run in the task's process.
INERT_LOADERS = (loader.module_loader, loader.module_utils_loader, loader.fragment_loader)

_running = threading.local()  # Ansible's result thread loads plugins too


class HandedOver(BaseException):
    """Ends a task here that a worker has finished. Ansible lets it through, as it is no Exception."""


class InlineWorker:
    """Stands where the strategy expects a process, and has finished by the time start returns."""

    exitcode = 0
    pid = None

    def __init__(self, job: SimpleNamespace) -> None:
        self._job, self._queue = job, job.final_q
        self._is_worker = self._handed_over = self._has_queued = False
        self._result: bytes | None = None
        self.postponed: list[Callable[[], None]] = []

    def start(self) -> None:
        garbage.check()
        job, original = self._job, self._job.task
        job.task = original.copy(exclude_parent=True, exclude_tasks=True)
        job.task._parent = original._parent
        job.play_context, job.task_vars, job.final_q = job.play_context.copy(), dict(job.task_vars), self
        files, status = dict(job.loader._FILE_CACHE), 1
        _running.task = self
        try:
            adapter.run_task(job)
            status = 0
        except HandedOver:
            pass
        finally:
            if self._is_worker:
                self._end_worker(status)
            _running.task = None
            self.postponed.clear()
            job.loader._FILE_CACHE = files
            k8s.forget_default()  # a lookup may have set one
        if self._result:
            results.deliver(self._result)
            self._result = None

    def hand_over(self) -> None:
        """Returns only in a worker."""
        if self._is_worker:
            return
        if not self._handed_over:
            while getattr(self._queue, "_buffer", None):  # earlier items come first
                time.sleep(0.001)
            with Display()._lock:
                pid = os.fork()
            if pid == 0:
                return self._become_worker()
            # Waiting comes first, since dropping the task here removes its temporary files.
            self.exitcode = os.waitstatus_to_exitcode(adapter.wait_for_worker(pid))
            self._handed_over = True
        raise HandedOver

    def _become_worker(self) -> None:
        self._is_worker = True
        if _has_sending_thread(self._queue):
            self._queue._after_fork()
        Display()._final_q = self._queue
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for kind in _loaded_by_tasks:
            _forget_own(kind)
        for step in self.postponed:
            step()

    def _end_worker(self, status: int) -> NoReturn:
        try:
            if _has_sending_thread(self._queue):
                self._queue.close()
                self._queue.join_thread()
        finally:
            os._exit(status)

    def send_callback(self, *args: Any, **kwargs: Any) -> None:
        self._has_queued = True
        self._open_queue().send_callback(*args, **kwargs)

    def send_task_result(self, *args: Any, **kwargs: Any) -> None:
        queue = self._open_queue()
        # It must not overtake the results of its items.
        if self._is_worker or self._has_queued or not results.can_deliver():
            queue.send_task_result(*args, **kwargs)
        else:
            self._result = results.pack(queue, *args, **kwargs)

    def _open_queue(self) -> Any:
        if self._handed_over:  # a cleanup has failed on the way out, and Ansible took that for the task's result
            raise HandedOver
        return self._queue

    def is_alive(self) -> bool:
        return False

    def close(self) -> None:
        """There is no process to release."""


def _has_sending_thread(queue: Any) -> bool:
    """That of ansible-core 2.15 has, and a fork does not inherit it."""
    return hasattr(queue, "join_thread")


def install() -> None:
    worker_process = strategy.WorkerProcess
    signature = inspect.signature(worker_process)

    def worker(*args: Any, **kwargs: Any) -> Any:
        job = SimpleNamespace(**signature.bind(*args, **kwargs).arguments)
        return InlineWorker(job) if _is_plain(job) else worker_process(*args, **kwargs)

    strategy.WorkerProcess = worker
    adapter.before_sharing(_hand_over)
    _watch_searches()
    for kind in searches.JINJA_LOADERS:
        _watch_functions(kind)


def _is_plain(job: SimpleNamespace) -> bool:
    task, variables = job.task, job.task_vars
    return (
        len(variables.get("ansible_play_hosts_all", ())) == 1
        and variables.get("ansible_connection", task.connection) == "local"
        and not (task.async_val or task.timeout or task.become or task.delegate_to or variables.get("ansible_become"))
        and "{" not in task.action
        and vouched.action(task.action, task.collections)
    )


def once_in_a_worker(step: Callable[[], None]) -> None:
    """Takes the step now, or when the running task gets a worker, or never if it gets none."""
    task = getattr(_running, "task", None)
    if task and not task._is_worker:
        task.postponed.append(step)
    else:
        step()


def _hand_over() -> None:
    if task := getattr(_running, "task", None):
        task.hand_over()


def _watch_searches() -> None:
    """Ansible looks for a plugin before it imports or calls it, however a task has come to need it."""
    find = loader.PluginLoader.find_plugin_with_context

    def watched(kind: Any, *args: Any, **kwargs: Any) -> Any:
        found = find(kind, *args, **kwargs)
        if getattr(_running, "task", None) and kind not in INERT_LOADERS and (path := found.plugin_resolved_path):
            if not vouched.plugin(kind, path):
                _hand_over()
            elif (name := f"{kind.package}.{found.plugin_resolved_name}") not in sys.modules:
                plugins.borrowed.add(name)
        return found

    loader.PluginLoader.find_plugin_with_context = watched


# All filter files in a project's folders are imported to find any filter. Were that left to workers, each task
# would need one. So they stay imported, and a worker imports them anew unless the playbook's process has used them.
_loaded_by_tasks: set[Any] = set()


def _watch_functions(kind: Any) -> None:
    get = kind.get

    def watched(name: str, *args: Any, **kwargs: Any) -> Any:
        task, is_first = getattr(_running, "task", None), not kind._module_cache
        found = get(name, *args, **kwargs)
        if not task:
            _loaded_by_tasks.discard(kind)
        elif not task._is_worker:
            if is_first:
                _loaded_by_tasks.add(kind)
            if found and not vouched.plugin(kind, found._original_path):
                return deferred(found, name)
        return found

    def deferred(plugin: Any, name: str) -> Any:
        """Jinja looks a filter up even in a branch that it never takes."""

        @functools.wraps(plugin.j2_function)
        def call(*args: Any, **kwargs: Any) -> Any:
            _hand_over()
            return get(name).j2_function(*args, **kwargs)

        stand_in = copy.copy(plugin)
        stand_in._function = call
        return stand_in

    kind.get = watched


def _forget_own(kind: Any) -> None:
    searches.forget(kind)
    for path in [path for path in kind._module_cache if not vouched.plugin(kind, path)]:
        sys.modules.pop(kind._module_cache.pop(path).__name__, None)
    for cache in ("_cached_non_collection_wrappers", "_loaded_j2_file_maps"):  # the name depends on the version
        getattr(kind, cache, {}).clear()
