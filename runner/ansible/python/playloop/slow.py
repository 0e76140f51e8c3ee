"""Why a play, a block or a task will take Ansible's own path on the warm engine, as far as its text tells."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean
from ansible.plugins import loader

from playloop.warm import environment, sources, vouched

INTERPRETER = "each module starts a new Python"
WORKER = "each task needs a worker process"


def of_keywords(item: Any) -> Iterator[str]:
    variables = item.get("vars") if isinstance(item.get("vars"), dict) else {}
    if _may_be_true(item.get("become")) or _may_be_true(variables.get("ansible_become")):
        yield f"become is set, so {INTERPRETER}"
    for keyword in ("async", "timeout"):
        if item.get(keyword):
            yield f"{keyword} is set, so {INTERPRETER}"
    if variables.get("ansible_connection", item.get("connection", "local")) != "local":
        yield f"the connection is not local, so {INTERPRETER}"
    interpreter = str(variables.get("ansible_python_interpreter", sys.executable))
    if interpreter != sys.executable and "ansible_playbook_python" not in interpreter:
        yield f"ansible_python_interpreter is set, so {INTERPRETER}"
    if item.get("delegate_to") or "local_action" in item:
        yield f"it is delegated, so {WORKER}"
    layers = item.get("environment")
    for layer in layers if isinstance(layers, list) else [layers]:
        for name, value in layer.items() if isinstance(layer, dict) else ():
            if os.environ.get(str(name)) != str(value) and environment.needs_interpreter(str(name), str(value)):
                yield f"environment sets {name}, so {INTERPRETER}"


def _may_be_true(value: Any) -> bool:
    return "{{" in str(value) or bool(value) and bool(boolean(value, strict=False))


def of_module(name: str, collections: list[str] | None) -> Iterator[str]:
    if not vouched.action(name, collections):
        yield f"{name} has an action plugin that may keep state, so {WORKER}"
    path = loader.module_loader.find_plugin(name, collection_list=collections)
    if not path or loader.action_loader.find_plugin(name, collection_list=collections):  # that chooses the module
        return
    if "/kubernetes/core/" in path:  # the parent has got past their optional import of cloud.common
        return
    try:
        sources.module(path)
    except sources.Unfit as reason:
        yield f"{name} starts a new Python, since {reason}"
    except (SyntaxError, ValueError, ImportError):
        yield f"{name} starts a new Python, since this one cannot read it"


def of_plugin_folders() -> Iterator[str]:
    if name := sources.shadowed_helper():
        yield f"module_utils/{name} replaces Ansible's own, so {INTERPRETER}"
