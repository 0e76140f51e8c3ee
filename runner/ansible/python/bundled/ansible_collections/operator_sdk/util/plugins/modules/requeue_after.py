#!/usr/bin/python
"""Asks for another run, some time after this one has ended. The callback reads the result."""

from __future__ import annotations

import re

from ansible.module_utils.basic import AnsibleModule


def main() -> None:
    module = AnsibleModule(argument_spec={"time": {"required": True}}, supports_check_mode=True)
    period = module.params["time"]
    if not re.fullmatch(r"0|(\d+(\.\d+)?(h|ms|m|s))+", period):
        module.fail_json(msg=f"{period!r} is not a duration: write one such as 30s, 5m or 1h30m")
    module.exit_json(period=period)


if __name__ == "__main__":
    main()
