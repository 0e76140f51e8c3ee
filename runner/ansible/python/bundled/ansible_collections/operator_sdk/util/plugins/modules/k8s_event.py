#!/usr/bin/python
"""Creates a Kubernetes Event, or counts up one of the same name and reason."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Any
from urllib.parse import quote

from ansible.module_utils.basic import AnsibleModule
from ansible_collections.operator_sdk.util.plugins.module_utils.playloop_api import AUTH_OPTIONS, Api, Refused

REQUIRED = {"required": True}
OPTIONS = {
    "name": REQUIRED,
    "namespace": REQUIRED,
    "message": REQUIRED,
    "reason": REQUIRED,
    "type": {"choices": ["Normal", "Warning"]},
    "reportingComponent": {},
    "appendTimestamp": {"type": "bool"},
    "source": {"type": "dict", "options": {"component": REQUIRED}},
    "involvedObject": {"type": "dict", "options": dict.fromkeys(("apiVersion", "kind", "name", "namespace"), REQUIRED)},
    # Roles pass these two, and they have never had an effect.
    "state": {"default": "present", "choices": ["present", "absent"]},
    "merge_type": {"type": "list", "elements": "str", "choices": ["json", "merge", "strategic-merge"]},
}


def subject(api: Api, params: dict[str, Any]) -> dict[str, Any]:
    """kubectl describe finds an object's Events by its UID."""
    given = params["involvedObject"]
    if not given:
        return {"namespace": params["namespace"]}
    path, _ = api.locate(given["apiVersion"], given["kind"], given["namespace"], given["name"])
    metadata = (api.get_or_none(path) or {}).get("metadata", {})
    return {**given, "uid": metadata.get("uid"), "resourceVersion": metadata.get("resourceVersion")}


def record(api: Api, params: dict[str, Any]) -> Any:
    now = datetime.now(timezone.utc)
    name = params["name"] + (now.strftime(".%Y%m%d%H%M%S%f") if params["appendTimestamp"] else "")
    events = f"/api/v1/namespaces/{quote(params['namespace'], safe='')}/events"
    path, stamp = f"{events}/{quote(name, safe='')}", now.strftime("%Y-%m-%dT%H:%M:%SZ")
    event = {key: params[key] for key in ("message", "reason", "type", "source", "reportingComponent")}
    event.update(metadata={"name": name}, involvedObject=subject(api, params))
    event.update(count=1, firstTimestamp=stamp, lastTimestamp=stamp)
    earlier = None if params["appendTimestamp"] else api.get_or_none(path)
    if earlier is None:
        return api.call("post", events, {"apiVersion": "v1", "kind": "Event", **event})
    if earlier.get("reason") == params["reason"]:
        event.update(count=earlier.get("count", 0) + 1, firstTimestamp=earlier.get("firstTimestamp"))
    return api.call("patch", path, event)


def main() -> None:
    module = AnsibleModule(argument_spec={**AUTH_OPTIONS, **OPTIONS})
    try:
        module.exit_json(result=record(Api(module), module.params), changed=True)
    except Refused as error:
        module.fail_json(msg=f"Failed to write the Event: {error}", status=error.code)


if __name__ == "__main__":
    main()
