"""The thorough self-check, for an Ansible that no test has seen or that has failed the quick one.

A trial is a fork that becomes a parent, and then plays plays/thorough as a run would.
Its events must be those of a fork in which Ansible is untouched.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import signal
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

from playloop.warm import child, patching, plugins, testplay, warmup
from playloop.warm.patches import NotInstalled, Patch

# A trial that takes this much longer than untouched Ansible has hung.
SLOWER_TIMES, SLOWER_SECONDS = 3, 5
OBJECT_DATA = os.path.join(testplay.FOLDER, "thorough", "object.playloop-data.json")

Events = list[dict[str, Any]]
NO_EVENT: dict[str, Any] = {"type": "no further event"}


class Failed(Exception):
    """A trial has raised, died, hung or given other results."""


def find_working(wanted: Sequence[Patch], args: list[str]) -> tuple[list[Patch], dict[str, str]]:
    """Returns the patches that work together, and why each other one does not. Raises if it fails with none."""
    trials = _Trials(args)
    working = list(wanted)
    left_out: dict[str, str] = {}
    while True:
        try:
            name, reason = trials.find_culprit(working)
        except NotInstalled as error:  # it needs no search
            name, reason = error.patch, error.reason
        if not name:
            return working, left_out
        left_out[name] = reason
        working = [patch for patch in working if patch.name != name]


class _Trials:
    def __init__(self, args: list[str]) -> None:
        self._args = args
        start = time.monotonic()
        self._expected = _in_a_fork(self._play, seconds=0)
        self._seconds = int((time.monotonic() - start) * SLOWER_TIMES) + SLOWER_SECONDS

    def find_culprit(self, patches: Sequence[Patch]) -> tuple[str, str]:
        """Returns the name of the first patch that changes a result, and how. Both are empty if none does."""
        problem = self._problem(patches) and self._problem(patches)  # once may be a passing fault
        if not problem:
            return "", ""
        passing, failing = -1, len(patches)  # so many of the first patches
        while failing - passing > 1:
            middle = (passing + failing) // 2
            if found := self._problem(patches[:middle]):
                failing, problem = middle, found
            else:
                passing = middle
        if failing == 0:
            raise Failed(problem)
        return patches[failing - 1].name, problem

    def _problem(self, patches: Sequence[Patch]) -> str:
        """Is empty if the patches change no result."""
        try:
            got = _in_a_fork(lambda: self._play_as_a_run(patches), self._seconds)
        except Failed as failure:
            return str(failure)
        for ours, theirs in itertools.zip_longest(got, self._expected, fillvalue=NO_EVENT):
            if ours != theirs:
                return f"the test play gave {_brief(ours)}, where Ansible alone gives {_brief(theirs)}"
        return ""

    def _play_as_a_run(self, patches: Sequence[Patch]) -> Events:
        job = {"env": [f"{name}={value}" for name, value in os.environ.items()], "dir": os.getcwd()}
        warmup.prepare(patches, self._args)
        child.enter(job)
        return self._play()

    def _play(self) -> Events:
        with plugins.only_ours(), testplay.neutral_settings():
            events = testplay.play([*self._args, f"--extra-vars=@{OBJECT_DATA}"], "thorough")
        for event in events:
            event.pop("nanoseconds", None)
        return [event for event in events if event["type"] != "output"]  # who hears of a warning first varies


def _brief(event: dict[str, Any]) -> str:
    task = event.get("task", {}).get("name", "")
    return f"[{task}: {event.get('outcome', event.get('type'))} {event.get('message', '')[:200]}]"


def _in_a_fork(play: Callable[[], Events], seconds: int) -> Events:
    """A shortage is raised as it is, since it says nothing about a patch. Zero seconds are no limit."""
    with tempfile.TemporaryFile("w+") as file:
        pid = os.fork()
        if pid == 0:
            try:
                os.setsid()
                signal.alarm(seconds)
                json.dump(_answer(play), file)
                file.flush()
            finally:
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        file.seek(0)
        text = file.read()
    if status == -signal.SIGALRM:
        raise Failed("the test play hung")
    if status == -signal.SIGKILL:
        raise MemoryError("a trial was killed")
    if not text:
        raise Failed(f"the test play ended its process, with status {status}")
    answer = json.loads(text)
    if "patch" in answer:
        raise NotInstalled(answer["patch"], answer["error"])
    if "error" in answer:
        raise (OSError if answer["isShortage"] else Failed)(answer["error"])
    return list(answer["events"])


def _answer(play: Callable[[], Events]) -> dict[str, Any]:
    try:
        return {"events": play()}
    except NotInstalled as error:
        return {"error": error.reason, "patch": error.patch}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}", "isShortage": patching.is_shortage(error)}
