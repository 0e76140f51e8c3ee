"""Runs a task's action as its reach allows, and says what that leaves out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ansible.errors import AnsibleActionSkip

from playloop.preview.reach import Reach, module_of, reach_of

Result = dict[str, Any]

WORKLOADS = ("DaemonSet", "Deployment", "Pod", "StatefulSet")  # the kinds for which `wait` is more than to exist
NOT_RUN = "was skipped, since it cannot run in check mode"
WAITS = "waits for something that is not so yet, and no controller acts on a preview"


def stand_in() -> Result:
    """Returns the result of a task that was not run. Later tasks read it as a command that printed nothing."""
    silence: Result = {"stdout": "", "stderr": "", "stdout_lines": [], "stderr_lines": []}
    return {"changed": False, "skipped": True, "rc": 0, "return_code": 0, **silence}


class PreviewedAction:
    def __init__(self, action: Any, omit: Callable[[str], None], has_dry_run: bool, is_always_check: bool) -> None:
        self._action, self._task, self._run = action, action._task, action.run
        self._omit, self._has_dry_run = omit, has_dry_run
        self._is_always_check = is_always_check  # the task has `check_mode: true`, and so a real run does no more

    def run(self, **arguments: Any) -> Result:
        def run() -> Result:
            return self._run(**arguments)  # type: ignore[no-any-return]

        reach = reach_of(self._action, self._has_dry_run)
        if reach is Reach.PODS:
            self._omit("was skipped, since it acts on Pods in a way that has no dry run")
            return stand_in()
        if reach is Reach.PLAY:
            return stand_in() if module_of(self._task) == "ansible.builtin.pause" else run()
        if self._is_always_check:
            return run()
        if reach is Reach.ANYTHING:
            return self._in_check_mode(run, "outside the cluster") if self._task.check_mode else run()
        if reach is Reach.CLUSTER:
            self._set_check_mode(True)
            return self._in_check_mode(run, "in a cluster that it does not reach through the gateway")
        self._set_check_mode(False)
        if reach is Reach.SCRATCH:
            return run()
        return self._helm(run) if module_of(self._task).endswith(".helm") else self._without_waiting(run)

    def _set_check_mode(self, value: bool) -> None:
        self._task.check_mode = self._action._play_context.check_mode = value

    def _in_check_mode(self, run: Callable[[], Result], where: str) -> Result:
        if self._task.async_val:  # Ansible refuses the two together
            self._omit(NOT_RUN)
            return stand_in()
        try:
            result = run()
        except AnsibleActionSkip:
            result = stand_in()
        if result.get("skipped"):
            self._omit(NOT_RUN)
            return {**stand_in(), **result}
        if result.get("changed"):
            self._omit(f"would change something {where}")
        return result

    def _with(self, run: Callable[[], Result], **arguments: Any) -> Result:
        own = self._task.args
        self._task.args = {**own, **arguments}
        try:
            return run()
        finally:
            self._task.args = own

    def _helm(self, run: Callable[[], Result]) -> Result:
        """Helm waits for its hooks to end, which those of a preview never do."""
        result = self._with(run, wait=False, atomic=False, disable_hook=True)
        if result.get("changed") and not is_true(self._task.args.get("disable_hook")):
            self._omit("ran without the hooks that its chart may have")
        return result

    def _without_waiting(self, run: Callable[[], Result]) -> Result:
        arguments = self._task.args
        if not is_true(arguments.get("wait")):
            waits_by_default = module_of(self._task).endswith(".k8s_scale")
            return self._with(run, wait=False) if waits_by_default else run()
        result = self._with(run, wait=False)
        if result.get("failed"):
            return result
        if result.get("changed"):
            objects = [each.get("result") or {} for each in result.get("result", {}).get("results", [result])]
            has_workload = any(each.get("kind") in WORKLOADS for each in objects)
            would_wait = arguments.get("state") != "absent" and (has_workload or arguments.get("wait_condition"))
        else:  # it has changed nothing, so it can run again to look once
            would_wait = result.get("resources") == [] or self._with(run, wait_timeout=0).get("failed")
        if would_wait:
            self._omit(WAITS)
        return result


def is_true(value: object) -> bool:
    return str(value).lower() in ("true", "yes", "on", "y", "t", "1")
