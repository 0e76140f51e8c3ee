"""Plays one of the playbooks in plays/ in this process, apart from the user's settings."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from typing import Any

from ansible import constants as C
from ansible.utils import display

from playloop.warm import child

EVENTS_FD = 3
FOLDER = os.path.join(os.path.dirname(__file__), "plays")
# A test play is ours: it must not call the user's plugins and scripts, or write to their cache and log.
NEUTRAL = {
    "CALLBACKS_ENABLED": [],
    "CACHE_PLUGIN": "memory",
    "INVENTORY_ENABLED": ["host_list", "script", "auto", "yaml", "ini", "toml"],
    "VARIABLE_PLUGINS_ENABLED": ["host_group_vars"],
    "DEFAULT_VAULT_PASSWORD_FILE": None,
    "DEFAULT_VAULT_IDENTITY_LIST": [],
    "BECOME_PASSWORD_FILE": None,
    "CONNECTION_PASSWORD_FILE": None,
    "_SECRETS_INPUT_FILES": [],
    "TAGS_RUN": [],
    "TAGS_SKIP": [],
}


@contextlib.contextmanager
def neutral_settings() -> Iterator[None]:
    """Ansible reads a setting either from its constants or anew, and has opened its log at import."""
    configured = {name: getattr(C, name, None) for name in NEUTRAL}
    read, log = C.config.get_config_value, display.logger

    def neutral(name: str, *args: Any, **kwargs: Any) -> Any:
        return NEUTRAL[name] if name in NEUTRAL else read(name, *args, **kwargs)

    vars(C).update(NEUTRAL)
    C.config.get_config_value, display.logger = neutral, None
    try:
        yield
    finally:
        vars(C).update(configured)
        del C.config.get_config_value
        display.logger = log


def play(args: list[str], name: str) -> list[dict[str, Any]]:
    """Returns the play's events, or raises if it has failed."""
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), EVENTS_FD)
        status = child.play([*args, os.path.join(FOLDER, name, "play.yml")])
        file.seek(0)
        events = [json.loads(line) for line in file]
    if status != 0 or not events or "requeueAfter" not in events[-1]:
        failures = [event["message"] for event in events if event.get("outcome") == "failed"]
        raise RuntimeError(f"the test play exited with status {status}. {' '.join(failures)}")
    return events
