"""The private hooks of ansible-core 2.19 and later. Each is chosen by what is there, and not by a version."""

from __future__ import annotations

import contextlib
import io
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from ansible.module_utils import basic

PROFILE = "legacy"  # of every module that declares no other
NO_EXIT = "New-style module did not handle its own exit."  # roles may test for the very words
RPC_HOST = "ansible._internal._rpc_host"


def string_types() -> tuple[type, ...]:
    from ansible.module_utils._internal._datatag import _AnsibleTaggedStr

    return (_AnsibleTaggedStr,)


def jinja_environment() -> Any:
    from ansible._internal._templating._jinja_bits import AnsibleEnvironment

    return AnsibleEnvironment


def before_sharing(notify: Callable[[], None]) -> None:
    """Templates of these versions get copies of all variables."""


def run_task(job: Any) -> None:
    """Runs the code of Ansible's own worker, without the part that sets up a process."""
    from ansible.executor.process import worker

    stand_in = object.__new__(worker.WorkerProcess)
    vars(stand_in).update({f"_{name}": value for name, value in vars(job).items()})
    stand_in._host = object.__new__(type(job.host))  # a worker empties its host
    vars(stand_in._host).update(vars(job.host))
    worker.sys = SimpleNamespace(stdout=io.StringIO(), stderr=io.StringIO())  # it reads back what it has printed
    try:
        with _task_context(job):
            stand_in._run()
    finally:
        worker.sys, worker.current_worker = sys, None


@contextlib.contextmanager
def _task_context(job: Any) -> Iterator[None]:
    from ansible._internal._task import TaskContext

    if hasattr(TaskContext, "create"):
        context = TaskContext.create(task=job.task, task_vars=job.task_vars, host_name=job.host.name)
    else:
        context = TaskContext(job.task)
    try:
        with context:
            yield
    finally:
        if hasattr(context, "_new_secrets"):  # or it would hear of every later secret of the run
            context._new_secrets.unregister()


def wait_for_worker(pid: int) -> int:
    """Returns its wait status. Meanwhile the strategy answers a worker that changes the inventory."""
    if RPC_HOST not in sys.modules:
        return os.waitpid(pid, 0)[1]
    from ansible._internal._plugins._strategy import StrategyContext

    while True:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return status
        StrategyContext.current().strategy._process_rpc_queue()
        time.sleep(0.001)


def escapes_backslashes() -> bool:
    """The lexer asks this of the context, so one text can compile in two ways."""
    from ansible._internal._templating._jinja_bits import _TemplateCompileContext

    compiling = _TemplateCompileContext.current(optional=True)
    return bool(compiling and compiling.escape_backslashes)


def as_data(text: str) -> Any:
    """A string is a template only if it is tagged as one."""
    return text


def encode_arguments(arguments: dict[str, Any]) -> bytes:
    from ansible.module_utils.common.json import Direction, get_module_encoder

    encoder = get_module_encoder(PROFILE, Direction.CONTROLLER_TO_MODULE)
    return json.dumps({"ANSIBLE_MODULE_ARGS": arguments}, cls=encoder).encode()


def configured_module(payload: bytes, path: str) -> Any:
    from ansible.executor.module_common import _BuiltModule

    shebang = f"#!{sys.executable}"
    return _BuiltModule(b_module_data=payload, module_style="new", shebang=shebang, serialization_profile=PROFILE), path


def set_arguments(payload: bytes | None) -> None:
    basic._ANSIBLE_ARGS, basic._ANSIBLE_PROFILE = payload, PROFILE


def crash_reporter() -> Callable[[Exception], None]:
    from ansible.module_utils._internal._ansiballz._loader import _handle_exception

    def report(error: Exception) -> None:
        with contextlib.suppress(SystemExit):
            _handle_exception(error, PROFILE)

    return report


def report_no_exit() -> None:
    crash_reporter()(RuntimeError(NO_EXIT))


def become_module_process() -> None:
    """Warnings then travel in the module's result, and not to a display that nobody reads."""
    from ansible.module_utils import _internal

    _internal.is_controller = False


@contextlib.contextmanager
def playing_in_the_parent() -> Iterator[None]:
    """A play may start a server for its workers' calls. Each run needs its own, so the parent must start none."""
    from ansible.parsing.vault import VaultSecretsContext

    manager: Any = getattr(sys.modules.get(RPC_HOST), "LocalManager", SimpleNamespace())
    manager._shared_instance = object()
    yield
    manager._shared_instance = None
    VaultSecretsContext._current = None
