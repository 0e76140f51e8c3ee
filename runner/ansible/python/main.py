"""What the Go side starts, under the Python that runs Ansible: main.py probe|ssh|check|names|serve [JSON]."""

from __future__ import annotations

import gc
import importlib
import json
import sys

COMMANDS = {
    "probe": "playloop.probe",
    "ssh": "playloop.ssh",
    "check": "playloop.check",
    "names": "playloop.names",
    "serve": "playloop.warm.server",
}

if __name__ == "__main__":
    if sys.argv[1] not in ("check", "names"):
        gc.disable()  # imports make next to no garbage, and the parent collects once it has loaded
    importlib.import_module(COMMANDS[sys.argv[1]]).main(json.loads(sys.argv[2]))
    gc.freeze()  # or Python would look for garbage as it exits
