"""Puts a preview around each task, and lets the play go on past what could not be previewed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from ansible.executor.task_executor import TaskExecutor

from playloop.callback.causes import stated
from playloop.callback.internals import is_in_rescued_block, short_name
from playloop.preview import modes
from playloop.preview.actions import WAITS, PreviewedAction, is_true, stand_in
from playloop.preview.omissions import Omissions

REFUSED = "the preview cannot go on without a real write"  # the gateway's words


class Preview:
    """Its state is set in the playbook's process before a task starts, and the task's worker inherits it."""

    def __init__(self, path: str) -> None:
        self._omissions = Omissions(path)
        self._has_dry_run = os.environ.pop("PLAYLOOP_DRY_RUN", None) is not None
        self._task: Any = None
        self._harmless: list[Any] = []  # the task's keywords that may ask for the mode, and not change what it does
        self._ignores_by_mode = self._is_rescued = self._sets_check_mode = False
        self._is_hooked = hasattr(TaskExecutor, "_get_action_handler_with_module_context")
        if self._is_hooked:
            modes.watch(self._notice_question)
            self._wrap_actions()
            self._wrap_tasks()

    def begin(self, task: Any) -> None:
        self._task = task
        self._harmless = [task.ignore_errors, task.check_mode, task.no_log]
        self._ignores_by_mode = modes.asks(task.ignore_errors)
        own = task._get_parent_attribute("check_mode")  # without the default, which is --check
        self._sets_check_mode = isinstance(own, (bool, str)) and not modes.asks(own)

    def start_on(self, host: Any, task: Any) -> None:
        self.begin(task)  # with the strategy free, hosts are at different tasks
        self._is_rescued = is_in_rescued_block(host)

    def end(self) -> None:
        if self._is_hooked:
            self._omissions.end()

    def _omit(self, why: str) -> None:
        self._omissions.add(self._task, why)

    def _notice_question(self, text: str) -> None:
        if self._task is not None and text not in self._harmless and short_name(self._task) != "debug":
            self._omit("asks whether this is a preview or a check, and so may do otherwise in a real run")

    def _wrap_actions(self) -> None:
        get_action = TaskExecutor._get_action_handler_with_module_context

        def previewed(executor: Any, *args: Any, **kwargs: Any) -> Any:
            action, context = get_action(executor, *args, **kwargs)
            task = action._task
            if task.retries or (task.until and task.retries is None):
                task.retries, task.delay = 1, 0  # with none, Ansible would not look at `until`
            is_always_check = self._sets_check_mode and bool(task.check_mode)
            action.run = PreviewedAction(action, self._omit, self._has_dry_run, is_always_check).run
            return action, context

        TaskExecutor._get_action_handler_with_module_context = previewed

    def _wrap_tasks(self) -> None:
        run = TaskExecutor.run

        def going_on(executor: Any) -> Any:
            result = run(executor)
            data = result if isinstance(result, dict) else result.as_result_dict()  # since 2.21
            if not (data.get("failed") or data.get("unreachable")):
                return result
            failure = next((item for item in data.get("results") or () if _has_failed(item)), data)
            why = self._excuse(executor._task, failure)
            if not why:
                return result
            self._omit(why)
            return result if is_true(executor._task.ignore_errors) else _as_skipped(result)

        TaskExecutor.run = going_on

    def _excuse(self, task: Any, failure: Mapping[str, Any]) -> str:
        """Says why a real run might not fail here. It is empty for a failure that is not the preview's doing."""
        said = " ".join(stated(failure.get(key)) for key in ("msg", "stderr")).strip()
        cause = ": no_log hides the cause" if task.no_log else f": {said}" if said else ""
        is_by_server = isinstance(failure.get("status"), int)
        if REFUSED in said:
            return "was refused, since it needs a real write"
        if "attempts" in failure:
            return WAITS + cause
        if self._omissions.exist() and not (is_by_server and self._is_rescued):
            return "failed, perhaps only because an earlier task was not previewed" + cause
        if self._ignores_by_mode and is_true(task.ignore_errors):
            return "failed, which the role expects of a preview" + cause
        return ""


def _has_failed(item: object) -> bool:
    return isinstance(item, Mapping) and bool(item.get("failed") or item.get("unreachable"))


def _as_skipped(result: Any) -> Any:
    if not isinstance(result, dict):
        for each in [result, *(result.loop_results or ())]:
            if each.failed or each.unreachable:
                each.failed, each.unreachable, each.skipped = False, False, True
        return result
    verdicts = ("failed", "failed_when_result", "unreachable", "exception")
    rest = {key: value for key, value in result.items() if key not in verdicts}
    if isinstance(rest.get("results"), list):
        rest["results"] = [_as_skipped(item) if _has_failed(item) else item for item in rest["results"]]
        return {**rest, "skipped": all(item.get("skipped") for item in rest["results"])}
    return {**stand_in(), **rest, "skipped": True, "rc": 0}
