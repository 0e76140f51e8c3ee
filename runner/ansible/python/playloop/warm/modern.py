"""The private hooks of ansible-core 2.19 and 2.20."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Callable
from typing import Any

from ansible._internal import _task
from ansible._internal._errors import _error_utils
from ansible._internal._templating import _jinja_bits
from ansible.errors import AnsibleError
from ansible.executor.module_common import _BuiltModule
from ansible.executor.task_executor import TaskExecutor
from ansible.executor.task_result import _RawTaskResult
from ansible.module_utils import _internal, basic
from ansible.module_utils._internal._ansiballz import _loader
from ansible.module_utils._internal._datatag import _AnsibleTaggedStr
from ansible.module_utils.common.json import Direction, get_module_encoder
from ansible.parsing.vault import VaultSecretsContext

STRING_TYPES = (_AnsibleTaggedStr,)
PROFILE = "legacy"  # of every module that declares no other
JINJA_ENVIRONMENT = _jinja_bits.AnsibleEnvironment
NO_EXIT = "New-style module did not handle its own exit."  # roles may test for the very words


def before_sharing(notify: Callable[[], None]) -> None:
    """Templates of these versions get copies of all variables."""


def run_task(job: Any) -> None:
    def send(data: Any, fields: Any) -> None:
        job.final_q.send_task_result(_RawTaskResult(host=job.host, task=job.task, return_data=data, task_fields=fields))

    with _task.TaskContext(job.task):
        result = TaskExecutor(
            job.host, job.task, job.task_vars, job.play_context,
            job.loader, job.shared_loader_obj, job.final_q, job.variable_manager,
        ).run()  # fmt: skip
        try:
            send(result, job.task.dump_attrs())
        except Exception as cause:  # the result cannot be pickled
            error = AnsibleError("Task result omitted due to queue send failure.")
            error.__cause__ = cause
            send(_error_utils.result_dict_from_exception(error), {})


def escapes_backslashes() -> bool:
    """The lexer asks this of the context, so one text can compile in two ways."""
    compiling = _jinja_bits._TemplateCompileContext.current(optional=True)
    return bool(compiling and compiling.escape_backslashes)


def as_data(text: str) -> Any:
    """A string is a template only if it is tagged as one."""
    return text


def encode_arguments(arguments: dict[str, Any]) -> bytes:
    encoder = get_module_encoder(PROFILE, Direction.CONTROLLER_TO_MODULE)
    return json.dumps({"ANSIBLE_MODULE_ARGS": arguments}, cls=encoder).encode()


def configured_module(payload: bytes, path: str) -> Any:
    shebang = f"#!{sys.executable}"
    return _BuiltModule(b_module_data=payload, module_style="new", shebang=shebang, serialization_profile=PROFILE), path


def set_arguments(payload: bytes | None) -> None:
    basic._ANSIBLE_ARGS, basic._ANSIBLE_PROFILE = payload, PROFILE


def report_crash(error: Exception) -> None:
    with contextlib.suppress(SystemExit):
        _loader._handle_exception(error, PROFILE)


def report_no_exit() -> None:
    report_crash(RuntimeError(NO_EXIT))


def become_module_process() -> None:
    """Warnings then travel in the module's result, and not to a display that nobody reads."""
    _internal.is_controller = False


def reset() -> None:
    VaultSecretsContext._current = None
