#!/usr/bin/python
"""Changes a metric on the endpoint of the ansible-operator binary."""

from __future__ import annotations

import json
import urllib.error
import urllib.request
from typing import Any

from ansible.module_utils.basic import AnsibleModule, env_fallback


def operations(numbers: str, flags: str = "") -> dict[str, Any]:
    options = {name: {"type": "float"} for name in numbers.split()}
    return {"type": "dict", "options": {**options, **{name: {"type": "bool"} for name in flags.split()}}}


KINDS = {
    "counter": operations("add", "increment"),
    "gauge": operations("set add subtract", "increment decrement set_to_current_time"),
    "histogram": operations("observe"),
    "summary": operations("observe"),
}
OPTIONS = {
    "name": {"required": True},
    "description": {"required": True},
    "address": {"default": "http://localhost:5050/metrics", "fallback": (env_fallback, ["PLAYLOOP_METRICS_URL"])},
}


def opener_for(request: urllib.request.Request) -> urllib.request.OpenerDirector:
    """Takes no proxy. Python's usual opener loads all trusted certificates even for http, which takes 20 ms."""
    if request.type != "http":
        return urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPErrorProcessor())
    opener.add_handler(urllib.request.HTTPDefaultErrorHandler())
    return opener


def main() -> None:
    module = AnsibleModule(argument_spec={**OPTIONS, **KINDS})
    address = module.params["address"]
    body = {key: module.params[key] for key in ("name", "description", *KINDS) if module.params[key] is not None}
    request = urllib.request.Request(address, json.dumps(body).encode(), {"Content-Type": "application/json"})
    try:
        opener_for(request).open(request, timeout=30).close()
    except urllib.error.HTTPError as error:
        module.fail_json(msg=error.read().decode(errors="replace").strip(), status_code=error.code)
    except OSError as error:
        module.fail_json(msg=f"nothing takes metrics at {address}, as the ansible-operator binary would: {error}")
    module.exit_json(changed=True)


if __name__ == "__main__":
    main()
