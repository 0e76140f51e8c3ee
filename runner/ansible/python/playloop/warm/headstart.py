"""Lets the first parent answer the operator's probe, so that a start reads Ansible's settings only once."""

from __future__ import annotations

import json
import os
import socket
import sys
from typing import Any

# The operator adds its own plugins to these, once the probe has told it the user's.
EXTENDED_SETTINGS = (
    "COLLECTIONS_PATHS",
    "DEFAULT_MODULE_PATH",
    "DEFAULT_CALLBACK_PLUGIN_PATH",
    "DEFAULT_VARS_PLUGIN_PATH",
    "DEFAULT_STDOUT_CALLBACK",
)


def answer_probe(question: dict[str, Any], control: socket.socket) -> None:
    """A fork answers, since the probe imports what the project names, and a parent must hold none of that."""
    from playloop import probe  # and with it the settings, which only the first parent needs this early

    pid = os.fork()
    if pid == 0:
        try:
            control.sendall(json.dumps(probe.report(question)).encode())
            os._exit(0)
        finally:
            os._exit(1)
    _, status = os.waitpid(pid, 0)
    if status != 0:
        sys.exit("the probe has failed")  # the operator asks again in another way, which says why


def catch_up(new_env: list[str]) -> None:
    """Makes the settings what they would be, had the process started with these variables."""
    for entry in new_env:
        variable, _, value = entry.partition("=")
        os.environ[variable] = value

    from ansible import constants as C

    for name in EXTENDED_SETTINGS:
        setattr(C, name, C.config.get_config_value(name))
