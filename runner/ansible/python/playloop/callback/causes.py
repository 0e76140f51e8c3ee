"""Finds the cause of a failure in a task's result."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from playloop.callback.internals import error_chain, interpreter, short_name
from playloop.callback.text import MAX_MESSAGE, as_text, brief, cut_middle, last_lines

# What Ansible fills in for a missing message, since 2.19.
PLACEHOLDERS = ("Unknown error.", "Task failed.", "Module failed.", "Action failed.")
# Where modules put a cause, or more of it, beside "msg".
CAUSE_KEYS = "message error errors error_msg err stderr failures details".split()
# What Ansible adds to a result, and what may be large or private and is no cause.
NOT_A_CAUSE = {
    *"failed changed msg exception warnings deprecations item invocation diff stdout_lines stderr_lines".split(),
    *"unreachable attempts retries failed_when_result".split(),
}


def explain(host: Any, task: Any, data: Mapping[str, Any]) -> str:
    """Returns the cause of a failure, wherever in the result the module or Ansible has put it."""
    if "censored" in data:
        return "the task failed, and no_log hides the cause"
    message = stated(data.get("msg")) or stated(data.get("reason"))
    if data.get("unreachable"):  # ssh gives the cause last, after any banner
        message = " ".join([line for line in message.splitlines() if line.strip() and line[0] != "@"][-2:])
    elif "module_stderr" in data or message.startswith("Unexpected failure during module execution"):
        crash = data.get("module_stderr") or data.get("module_stdout") or data.get("exception")
        crash = exception_text(crash) if isinstance(crash, str) and crash != "(traceback unavailable)" else ""
        message = crash or f"the module ended with status {data.get('rc')} and no result"
    elif "rc" in data and (output := last_lines(data.get("stderr") or data.get("stdout"))):
        message = (
            f"{output} (exit status {data['rc']})" if "non-zero" in message or not message else f"{message}: {output}"
        )
    elif "rc" in data and "non-zero" in message:
        message = f"the command printed nothing (exit status {data['rc']})"
    elif "assertion" in data and message == "Assertion failed":
        message = f"Assertion failed: {data['assertion']}"
    else:
        for cause in further_causes(host, task, data):
            if cause not in message:
                message = f"{message.removesuffix('.')}: {cause}" if message else cause
    for condition in ("failed_when", "changed_when"):
        if isinstance(verdict := data.get(f"{condition}_result"), str):
            message = f"{condition} cannot be evaluated: {verdict}"
    if data.get("failed_when_result") is True:
        message = after_condition(f"failed_when is true: {' and '.join(map(str, task.failed_when))}", message)
    elif "attempts" in data and task.until:
        unmet = f"until is still false after {data['attempts']} attempts: {' and '.join(map(str, task.until))}"
        message = after_condition(unmet, message)
    # The role's own words, and a command's, are not about Ansible's interpreter.
    own_words = short_name(task) in ("fail", "assert") or "cmd" in data or "stderr" in data
    if not own_words and re.search(r"No module named|\w >= ?[\d.]+ is required", message):
        message += f" [interpreter {interpreter(host, task)}]"
    return cut_middle(with_origin(message, data) or unexplained(data), MAX_MESSAGE)


def stated(value: Any) -> str:
    """Returns the text of one field of a result, without Ansible's padding."""
    text = with_api_status(cut_middle(as_text(value or ""), 4 * MAX_MESSAGE))
    text = re.sub(r"^(Task failed: |Module failed: |Action failed: )+", "", text).strip()
    return "" if text in PLACEHOLDERS else text


def further_causes(host: Any, task: Any, data: Mapping[str, Any]) -> Iterator[str]:
    for key in CAUSE_KEYS:
        value = data.get(key)
        if isinstance(value, str) and not value.isdigit():  # a status code says nothing more
            yield last_lines(value) if key == "stderr" else stated(value)
        elif value and isinstance(value, (list, Mapping)):
            yield brief(value)
    if isinstance(modules := data.get("failed_modules"), Mapping):  # of gather_facts
        yield from (explain(host, task, result) for result in modules.values() if isinstance(result, Mapping))
    exception = data.get("exception")
    if isinstance(exception, str) and exception != "(traceback unavailable)":
        yield stated(re.sub(r"^[\w.]+: ", "", exception_text(exception))).partition("\n")[0]
    yield from (stated(event.msg).removesuffix(".") for event in error_chain(data))


def unexplained(data: Mapping[str, Any]) -> str:
    shown = {
        key: value
        for key, value in data.items()
        if key not in NOT_A_CAUSE and not str(key).startswith(("ansible_", "_ansible_")) and value != ""
    }
    return "the task failed and gave no message" + (f"; its result: {brief(shown)}" if shown else "")


def after_condition(condition: str, message: str) -> str:
    """The module may have succeeded, and its words alone would then mislead."""
    return f"{condition}; the task said: {message}" if message else condition


def exception_text(traceback: str) -> str:
    """Returns what follows the last frame of a traceback. An exception's own text may end with more frames."""
    traceback = re.sub(r"(?m)^Shared connection to .* closed\.\s*", "", traceback[-4 * MAX_MESSAGE :])
    _, *after_frames = re.split(r'(?m)^  File ".*(?:\n    .*)*', traceback)
    said = [text.strip() for text in after_frames if text.strip()]
    return with_api_status(said[-1]) if said else last_lines(traceback)


def with_api_status(message: str) -> str:
    """Replaces a quoted response of the API server with the sentence in it."""
    if refused := re.search(r'Handshake status \d{3} .*? -\+-\+- (\{"kind":"Status".*\})', message):  # of an exec
        with contextlib.suppress(ValueError, KeyError):
            return f"{message.partition(' due to ')[0]}: {json.loads(refused[1])['message']}"
    found = re.search(r"""b['"](\{"kind":"Status".*\})(?:\\n)?['"]""", message)
    if not found:
        return message
    try:
        status = json.loads(found[1].encode("latin-1").decode("unicode_escape").encode("latin-1"))
    except ValueError:
        return message
    before = re.split(r"\d{3}\nReason: |HTTP response ", message[: found.start()])[0]
    return f"{before}{status.get('message', found[1])}"


def with_origin(message: str, data: Mapping[str, Any]) -> str:
    """Drops the excerpt that Ansible adds to an error. For a file that would not load, it keeps the place."""
    found = re.search(r"The error appears to be in '([^']+)': line (\d+)", message)
    if found:
        message = message[: found.start()].rstrip()
    for event in error_chain(data) if "reason" in data else ():
        found = re.search(r"Origin: (.+?):(\d+)", event.formatted_source_context or "") or found
    return f"{message} [at {found[1]}:{found[2]}]" if found and ("reason" in data or "message" in data) else message
