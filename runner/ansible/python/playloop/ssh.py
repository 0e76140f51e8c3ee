"""Reports the arguments that Ansible is configured to give ssh."""

from __future__ import annotations

import json
from typing import Any

from ansible import cli  # noqa: F401 (it sets Ansible up as ansible-playbook does)
from ansible import constants as C
from ansible.plugins import loader


def main(_: Any) -> None:
    loader.init_plugin_loader()
    loader.connection_loader.get("ssh", class_only=True)  # defines its options
    print("\n" + json.dumps(C.config.get_config_value("ssh_args", plugin_type="connection", plugin_name="ssh")))
