"""Sends a run's events and its result to the operator, as JSON lines on descriptor 3."""

from __future__ import annotations

import importlib
import json
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ansible.playbook.handler import Handler
from ansible.playbook.task_include import TaskInclude
from ansible.plugins.callback import CallbackBase

# A stock ansible-playbook does not have our package on its path, and a project's plugins must not find our folders.
sys.path.insert(0, os.path.dirname(os.path.dirname(__file__)))
try:
    from playloop.callback.causes import explain
    from playloop.callback.gaps import hides_failure, is_ending, task_filter
    from playloop.callback.handlers import keep_rescue_of_handlers
    from playloop.callback.internals import (
        describe,
        hosts_cleared_by,
        is_in_rescued_block,
        parts,
        queue_manager,
        short_name,
    )
    from playloop.callback.text import MAX_LABEL, MAX_MESSAGE, as_text, cut, plain
    from playloop.callback.variables import distrust_hostvars, offer_meta
    from playloop.ranks import losers
finally:
    del sys.path[0]

EVENTS_FD = 3
MAX_OUTPUTS = 4 * 1024 * 1024

COUNTS = {"ok": "ok", "changed": "changed", "skipped": "skipped", "ignored": "ignored", "rescued": "rescued"}
COUNTS.update(failed="failures", unreachable="unreachable")
UNIT_SECONDS = {"h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "playloop_events"
    CALLBACK_NEEDS_ENABLED = False

    def __init__(self) -> None:
        super().__init__()
        # A task may start another Ansible, which inherits our plugin path but not our descriptor.
        self.disabled = os.environ.pop("PLAYLOOP_EVENTS", None) is None
        self._started: dict[tuple[str, str], float] = {}
        self._items: dict[tuple[str, str], list[tuple[str | None, str]]] = {}
        self._rescued: dict[str, int] = {}
        self._in_rescued_block: dict[tuple[str, str], bool] = {}
        self._cleared: list[str] = []
        self._requeue: float | None = None
        self._visits: Counter[str] = Counter()
        self._ending: str | None = None
        self._losers: frozenset[str] = frozenset()
        if not self.disabled:
            os.set_inheritable(EVENTS_FD, False)
            offer_meta()
            distrust_hostvars()
            keep_rescue_of_handlers()
        self._preview = None if self.disabled else start_preview()

    def _send(self, kind: str, **fields: Any) -> None:
        line = json.dumps({"version": 1, "type": kind, **fields}, default=plain).encode() + b"\n"
        while line:
            line = line[os.write(EVENTS_FD, line) :]

    def v2_playbook_on_start(self, playbook: Any) -> None:
        if flags := task_filter():
            self._send("filtered", flags=cut(flags, MAX_LABEL))

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self._confirm_meta()
        self._send("playStarted", name=cut(play.get_name(), MAX_LABEL))

    def v2_playbook_on_no_hosts_matched(self) -> None:
        self._send("noHosts")

    def v2_playbook_on_task_start(self, task: Any, is_conditional: bool) -> None:
        self._begin(task)

    def v2_playbook_on_handler_task_start(self, task: Any) -> None:
        self._begin(task)

    def _begin(self, task: Any) -> None:
        self._confirm_meta()
        self._report_losers()
        self._cleared = hosts_cleared_by(task)
        if self._preview:
            self._preview.begin(task)
        if is_ending(task):
            self._ending = str(task.get_path())
            self._visits[self._ending] += 1
        self._send("taskStarted", task=describe(task))

    def _report_losers(self) -> None:
        so_far = losers(queue_manager()._variable_manager)
        if so_far != self._losers:
            self._send("keysLost", names=sorted(so_far - self._losers))
        self._losers = so_far

    def _confirm_meta(self) -> None:
        """A meta task reports only that it was skipped, so its effect is certain once something else begins."""
        if self._cleared:
            self._send("errorsCleared", hosts=self._cleared)
        if self._ending is not None:
            self._send("endedEarly", visit=self._visits[self._ending])
        self._cleared, self._ending = [], None

    def v2_runner_on_start(self, host: Any, task: Any) -> None:
        self._started[host.name, task._uuid] = time.monotonic()
        if self._preview:
            self._preview.start_on(host, task)
        if isinstance(task, (Handler, TaskInclude)):
            self._in_rescued_block[host.name, task._uuid] = is_in_rescued_block(host)

    def v2_runner_item_on_ok(self, result: Any) -> None:
        host, task, data = parts(result)
        self._note_requeue(task, data)
        self._note_hidden_failure(task, data)
        if text := printed(task, data):
            self._items.setdefault((host.name, task._uuid), []).append((None, text))

    def v2_runner_item_on_failed(self, result: Any) -> None:
        host, task, data = parts(result)
        label = "(hidden by no_log)" if "censored" in data else as_text(self._get_item_label(data))
        self._items.setdefault((host.name, task._uuid), []).append((cut(label, MAX_LABEL), explain(host, task, data)))

    def v2_runner_on_ok(self, result: Any) -> None:
        host, task, data = parts(result)
        self._note_requeue(task, data)
        self._note_hidden_failure(task, data)
        items = self._items.get((host.name, task._uuid))
        message = "\n".join(text for _, text in items) if items else printed(task, data)
        self._finish(result, "changed" if data.get("changed") else "ok", message=cut(message, MAX_MESSAGE))

    def v2_runner_on_skipped(self, result: Any) -> None:
        self._cleared, self._ending = [], None
        self._finish(result, "skipped")

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        # Ansible counts a rescue just before it calls us, and says so nowhere else.
        host, task, _ = parts(result)
        name = host.name
        before, self._rescued[name] = self._rescued.get(name, 0), queue_manager()._stats.rescued.get(name, 0)
        rescued = self._rescued[name] > before or self._in_rescued_block.get((name, task._uuid))
        self._fail(result, "ignored" if ignore_errors else "rescued" if rescued else "failed")

    def v2_runner_on_unreachable(self, result: Any) -> None:
        self._fail(result, "ignored" if parts(result)[1].ignore_unreachable else "unreachable")

    def _fail(self, result: Any, outcome: str) -> None:
        host, task, data = parts(result)
        failed_items = [item for item in self._items.get((host.name, task._uuid), ()) if item[0] is not None]
        label, message = failed_items[0] if failed_items else ("", explain(host, task, data))
        self._finish(result, outcome, item=label, message=message)

    def _finish(self, result: Any, outcome: str, **fields: Any) -> None:
        host, task, data = parts(result)
        key, now = (host.name, task._uuid), time.monotonic()
        self._items.pop(key, None)
        for warning in data.get("warnings") or ():
            text = getattr(getattr(warning, "event", None), "msg", warning)
            self._send("output", stream="stderr", text=cut(f"[WARNING]: {text}", MAX_MESSAGE))
        took = int((now - self._started.pop(key, now)) * 1e9)
        self._send("taskFinished", task=describe(task), host=host.name, outcome=outcome, nanoseconds=took, **fields)

    def _note_hidden_failure(self, task: Any, data: Mapping[str, Any]) -> None:
        if hides_failure(task, data):
            self._send("failureHidden")

    def _note_requeue(self, task: Any, data: Mapping[str, Any]) -> None:
        if short_name(task) != "requeue_after" or "results" in data:
            return
        period = str(data.get("period") or task.args.get("time"))  # no_log hides the result
        wait = sum(float(n) * UNIT_SECONDS[unit] for n, unit in re.findall(r"([\d.]+)(h|ms|m|s)", period))
        self._requeue = wait if self._requeue is None else min(wait, self._requeue)

    def v2_playbook_on_stats(self, stats: Any) -> None:
        self._cleared = []  # Ansible's verdict already stands
        self._confirm_meta()
        self._report_losers()
        if self._preview:
            self._preview.end()
        hosts = {host: stats.summarize(host) for host in stats.processed}
        self._send("summary", hosts={h: {ours: n[theirs] for ours, theirs in COUNTS.items()} for h, n in hosts.items()})
        outputs: dict[str, Any] = {}
        for scope in sorted(stats.custom, key=lambda name: (name == "_run", name)):
            outputs.update(stats.custom[scope])
        reply: dict[str, Any] = {"outputs": outputs} if outputs else {}
        if len(json.dumps(outputs, default=plain)) > MAX_OUTPUTS:
            reply = {"error": f"the data of set_stats is over the limit of {MAX_OUTPUTS >> 20} MiB: pass less"}
        if self._requeue is not None:
            reply.update(pending=True, requeueAfter=f"{self._requeue:.3f}s")  # only a cleanup stays pending
        self._send("result", **reply)


def start_preview() -> Any:
    path = os.environ.pop("PLAYLOOP_OMISSIONS", None)
    return importlib.import_module("playloop.preview.hooks").Preview(path) if path else None


def printed(task: Any, data: Mapping[str, Any]) -> str:
    """Returns what a debug task shows. Other results stay out of the log."""
    if short_name(task) != "debug" or "censored" in data:
        return ""
    if "var" in task.args:
        name = str(task.args["var"])
        return cut(f"{name}: {as_text(data.get(name))}", MAX_MESSAGE)
    return cut(as_text(data.get("msg", "")), MAX_MESSAGE)
