"""Tells what keeps a play from running all its tasks, so that pruning does not take that for a wish."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ansible import context

from playloop.callback.internals import short_name

ENDINGS = ("end_play", "end_host", "end_batch", "end_role")


def task_filter() -> str:
    """Returns the flags that choose tasks or hosts, wherever they were set, or an empty text."""
    given = context.CLIARGS
    values = {
        "--tags": ",".join(sorted(set(given.get("tags") or ()) - {"all"})),
        "--skip-tags": ",".join(sorted(given.get("skip_tags") or ())),
        "--start-at-task": given.get("start_at_task"),
        "--limit": given.get("subset"),
    }
    return " ".join(f"{flag}={value}" for flag, value in values.items() if value)


def is_ending(task: Any) -> bool:
    return short_name(task) == "meta" and task.args.get("_raw_params") in ENDINGS


def hides_failure(task: Any, data: Mapping[str, Any]) -> bool:
    """Ansible does not keep the module's own verdict under `failed_when: false`, so this goes by its traces."""
    if [str(condition).lower() for condition in task.failed_when] not in (["false"], ["no"]):
        return False  # with a real condition, the author has said what counts as a failure
    has_error = any(data.get(key) for key in ("rc", "error", "exception", "failed_when_suppressed_exception"))
    status = data.get("status")  # of uri and get_url, which give -1 without an answer
    is_unanswered = isinstance(status, int) and (status < 0 or (status >= 400 and status != 404))
    return has_error or is_unanswered
