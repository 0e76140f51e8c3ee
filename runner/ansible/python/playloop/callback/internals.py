"""Reads from Ansible's own objects what it does not tell a callback, on both sides of 2.19."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from playloop.callback.text import MAX_LABEL, cut


def parts(result: Any) -> tuple[Any, Any, Mapping[str, Any]]:
    if hasattr(result, "result"):  # since 2.19, where the result itself has only the text of a traceback
        return result.host, result.task, {**result.result, "exception": result.exception}
    return result._host, result._task, result._result


def short_name(task: Any) -> str:
    return str(task.action).rpartition(".")[2]


def describe(task: Any) -> dict[str, Any]:
    file, _, line = (task.get_path() or "").rpartition(":")
    name = cut(str(task.name or task.action), MAX_LABEL)
    return {"name": name, "module": task.action, "file": file, "line": int(line) if line.isdigit() else 0}


def error_chain(data: Mapping[str, Any]) -> Iterator[Any]:
    """Since 2.19, a result holds its error and what caused that."""
    event = getattr(data.get("exception"), "event", None)
    while event:
        yield event
        event = event.chain and event.chain.event


def queue_manager() -> Any:
    """Returns the TaskQueueManager that is calling us."""
    frame: Any = sys._getframe()
    while frame.f_code.co_name != "send_callback":
        frame = frame.f_back
    return frame.f_locals["self"]


def is_in_rescued_block(host: Any) -> bool:
    """A handler that fails, or an include that does not load, is counted as failed though a rescue takes over."""
    frame: Any = sys._getframe()
    while frame and not hasattr(frame.f_locals.get("iterator"), "is_any_block_rescuing"):
        frame = frame.f_back
    if not frame:  # a strategy of the project's own
        return False
    iterator = frame.f_locals["iterator"]
    state = iterator.get_host_state(host)  # a copy
    if state.run_state.name == "HANDLERS":
        state.run_state = state.pre_flushing_run_state
    return bool(iterator.is_any_block_rescuing(state))


def hosts_cleared_by(task: Any) -> list[str]:
    if short_name(task) != "meta" or task.args.get("_raw_params") != "clear_host_errors":
        return []
    return [host.name for host in queue_manager().get_inventory().get_hosts(task.get_play().hosts)]


def interpreter(host: Any, task: Any) -> str:
    manager = queue_manager()._variable_manager
    variables = manager.get_vars(play=task.get_play(), host=host, task=task)
    chosen = str(variables.get("ansible_python_interpreter", "auto"))
    if chosen.startswith("auto") or "{{" in chosen:
        return str(variables.get("ansible_facts", {}).get("discovered_interpreter_python", chosen))
    return chosen
