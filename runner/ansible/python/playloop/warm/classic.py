"""The private hooks of ansible-core 2.15 to 2.18."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from ansible.errors import AnsibleConnectionFailure
from ansible.module_utils import basic
from ansible.utils.unsafe_proxy import AnsibleUnsafeText

NO_EXIT = "New-style module did not handle its own exit"  # roles may test for the very words


def string_types() -> tuple[type, ...]:
    from ansible.parsing.yaml.objects import AnsibleUnicode

    return AnsibleUnicode, AnsibleUnsafeText


def jinja_environment() -> Any:
    from ansible.template import AnsibleEnvironment

    return AnsibleEnvironment


def before_sharing(notify: Callable[[], None]) -> None:
    """Templates get copies of all variables but `vars`, through which one could change another for good."""
    from ansible.template.vars import AnsibleJ2Vars

    get = AnsibleJ2Vars.__getitem__

    def watched(variables: Any, name: str) -> Any:
        if name == "vars":
            notify()
        return get(variables, name)

    AnsibleJ2Vars.__getitem__ = watched


def run_task(job: Any) -> None:
    from ansible.executor.task_executor import TaskExecutor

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


def wait_for_worker(pid: int) -> int:
    return os.waitpid(pid, 0)[1]


def escapes_backslashes() -> bool:
    """These versions escape the text before they compile it."""
    return False


def as_data(text: str) -> Any:
    return AnsibleUnsafeText(text)


def encode_arguments(arguments: dict[str, Any]) -> bytes:
    from ansible.module_utils.common.json import AnsibleJSONEncoder

    return json.dumps({"ANSIBLE_MODULE_ARGS": arguments}, cls=AnsibleJSONEncoder, vault_to_text=True).encode()


def configured_module(payload: bytes, path: str) -> Any:
    return "new", f"#!{sys.executable}", payload, path


def set_arguments(payload: bytes | None) -> None:
    basic._ANSIBLE_ARGS = payload


def crash_reporter() -> Callable[[Exception], None]:
    return lambda error: traceback.print_exception(type(error), error, error.__traceback__)


def report_no_exit() -> None:
    print(json.dumps({"msg": NO_EXIT, "failed": True}))


def become_module_process() -> None:
    """Modules of these versions do not know where they run."""


@contextlib.contextmanager
def playing_in_the_parent() -> Iterator[None]:
    """A play of these versions leaves nothing more behind."""
    yield
