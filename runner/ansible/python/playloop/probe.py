"""Reports Ansible's configuration, so that the Go side can extend it and never has to parse it."""

from __future__ import annotations

import json
import sys
from typing import Any

from ansible import cli  # noqa: F401 (it refuses a locale or a Python that ansible-playbook would)
from ansible import constants as C
from ansible.plugins import loader
from ansible.release import __version__

from playloop.installed import collection_dir, import_problem


def main(needs: dict[str, Any]) -> None:
    loader.init_plugin_loader()
    loader.connection_loader.get("ssh", class_only=True)  # defines its options
    inventory, origin = C.config.get_config_value_and_origin("DEFAULT_HOST_LIST")
    _, handlers_origin = C.config.get_config_value_and_origin("DEFAULT_FORCE_HANDLERS")
    report = {
        "version": __version__,
        "interpreterPath": sys.executable,
        "rolesPath": C.DEFAULT_ROLES_PATH,
        "collectionsPath": C.COLLECTIONS_PATHS,
        "sysPath": sys.path,
        "modulePath": C.DEFAULT_MODULE_PATH,
        "callbackPath": C.DEFAULT_CALLBACK_PLUGIN_PATH,
        "stdoutCallback": C.DEFAULT_STDOUT_CALLBACK,
        "inventory": inventory if str(origin).startswith("env") else [],
        "interpreter": C.config.get_config_value("INTERPRETER_PYTHON"),
        "sshArgs": C.config.get_config_value("ssh_args", plugin_type="connection", plugin_name="ssh"),
        "setsForceHandlers": handlers_origin != "default",
        "util": collection_dir("operator_sdk.util"),
        "missingImports": {name: why for name in needs["imports"] or () if (why := import_problem(name))},
        "missingCollections": [name for name in needs["collections"] or () if not collection_dir(name)],
    }
    print("\n" + json.dumps(report))  # an import may have printed something
