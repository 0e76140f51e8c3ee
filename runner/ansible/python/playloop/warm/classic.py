"""The private hooks of ansible-core 2.15 to 2.18."""

from __future__ import annotations

import json
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

from ansible.errors import AnsibleConnectionFailure
from ansible.executor.task_executor import TaskExecutor
from ansible.module_utils import basic
from ansible.module_utils.common.json import AnsibleJSONEncoder
from ansible.parsing.yaml.objects import AnsibleUnicode
from ansible.template import AnsibleEnvironment
from ansible.template.vars import AnsibleJ2Vars
from ansible.utils.unsafe_proxy import AnsibleUnsafeText

STRING_TYPES = (AnsibleUnicode, AnsibleUnsafeText)
JINJA_ENVIRONMENT = AnsibleEnvironment
NO_EXIT = "New-style module did not handle its own exit"  # roles may test for the very words


def before_sharing(notify: Callable[[], None]) -> None:
    """Templates get copies of all variables but `vars`, through which one could change another for good."""
    get = AnsibleJ2Vars.__getitem__

    def watched(variables: Any, name: str) -> Any:
        if name == "vars":
            notify()
        return get(variables, name)

    AnsibleJ2Vars.__getitem__ = watched


def run_task(job: Any) -> None:
    with open(os.devnull) as stdin:
        try:
            result = TaskExecutor(
                job.host, job.task, job.task_vars, job.play_context, stdin,
                job.loader, job.shared_loader_obj, job.final_q, job.variable_manager,
            ).run()  # fmt: skip
        except AnsibleConnectionFailure:
            result = {"unreachable": True}
        except Exception:
            result = {"failed": True, "exception": traceback.format_exc(), "stdout": ""}
    try:
        job.final_q.send_task_result(job.host.name, job.task._uuid, result, task_fields=job.task.dump_attrs())
    except Exception as error:  # the result cannot be pickled
        result = {"failed": True, "msg": str(error), "exception": traceback.format_exc()}
        job.final_q.send_task_result(job.host.name, job.task._uuid, result, {})


def escapes_backslashes() -> bool:
    """These versions escape the text before they compile it."""
    return False


def as_data(text: str) -> Any:
    return AnsibleUnsafeText(text)


def encode_arguments(arguments: dict[str, Any]) -> bytes:
    return json.dumps({"ANSIBLE_MODULE_ARGS": arguments}, cls=AnsibleJSONEncoder, vault_to_text=True).encode()


def configured_module(payload: bytes, path: str) -> Any:
    return "new", f"#!{sys.executable}", payload, path


def set_arguments(payload: bytes | None) -> None:
    basic._ANSIBLE_ARGS = payload


def report_crash(error: Exception) -> None:
    traceback.print_exception(type(error), error, error.__traceback__)


def report_no_exit() -> None:
    print(json.dumps({"msg": NO_EXIT, "failed": True}))


def become_module_process() -> None:
    """Modules of these versions do not know where they run."""


def reset() -> None:
    """These versions keep nothing more between runs."""
