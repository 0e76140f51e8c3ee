"""Reports Ansible's configuration, so that the Go side can extend it and never has to parse it.

Every start waits for this, so it imports nothing of Ansible but its settings. The rest takes three times as long.
"""

from __future__ import annotations

import importlib
import json
import locale
import os
import sys
from typing import Any

from ansible import constants as C
from ansible.release import __version__

from playloop.installed import import_problem


def main(needs: dict[str, Any]) -> None:
    print("\n" + json.dumps(report(needs)))  # an import may have printed something


def report(needs: dict[str, Any]) -> dict[str, Any]:
    if not has_utf8_locale():
        importlib.import_module("ansible.cli")  # it refuses the locale, in the words of ansible-playbook
    inventory, origin = C.config.get_config_value_and_origin("DEFAULT_HOST_LIST")
    _, handlers_origin = C.config.get_config_value_and_origin("DEFAULT_FORCE_HANDLERS")
    return {
        "version": __version__,
        "interpreterPath": sys.executable,
        "rolesPath": C.DEFAULT_ROLES_PATH,
        "collectionsPath": C.COLLECTIONS_PATHS,
        "sysPath": sys.path,
        "modulePath": C.DEFAULT_MODULE_PATH,
        "callbackPath": C.DEFAULT_CALLBACK_PLUGIN_PATH,
        "varsPath": C.DEFAULT_VARS_PLUGIN_PATH,
        "stdoutCallback": C.DEFAULT_STDOUT_CALLBACK,
        "inventory": inventory if str(origin).startswith("env") else [],
        "interpreter": C.config.get_config_value("INTERPRETER_PYTHON"),
        "setsForceHandlers": handlers_origin != "default",
        "util": find_collection("operator_sdk.util"),
        "missingImports": {name: why for name in needs["imports"] or () if (why := import_problem(name))},
        "missingCollections": [
            name for name in needs["collections"] or () if name != "ansible.builtin" and not find_collection(name)
        ],
    }


def has_utf8_locale() -> bool:
    try:
        locale.setlocale(locale.LC_ALL, "")
        return str(locale.getlocale()[1]).lower() == sys.getfilesystemencoding() == "utf-8"
    except (locale.Error, ValueError):
        return False


def find_collection(name: str) -> str | None:
    """Looks where Ansible does, and in its order. A path may be given with or without its last folder."""
    namespace, _, collection = name.partition(".")
    if not (namespace.isidentifier() and collection.isidentifier()):
        return None
    for root in [*C.COLLECTIONS_PATHS, *(sys.path if C.COLLECTIONS_SCAN_SYS_PATH else ())]:
        if os.path.basename(root) != "ansible_collections":
            root = os.path.join(root, "ansible_collections")
        folder = os.path.join(root, namespace, collection)
        if os.path.isdir(folder):
            return folder
    return None
