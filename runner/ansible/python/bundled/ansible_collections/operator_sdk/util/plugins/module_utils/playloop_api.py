"""A small client for the bundled modules. It needs the Python package kubernetes, and no collection."""

from __future__ import annotations

import json
import os
from typing import Any
from urllib.parse import quote

from ansible.module_utils.basic import AnsibleModule, env_fallback, missing_required_lib

try:
    import kubernetes
    import kubernetes.dynamic
except ImportError:
    kubernetes = None


def _option(name: str, kind: str, *aliases: str, secret: bool = False) -> dict[str, Any]:
    variables = [f"K8S_AUTH_{each.upper()}" for each in (name, *aliases)]
    return {"type": kind, "aliases": list(aliases), "no_log": secret, "fallback": (env_fallback, variables)}


AUTH_OPTIONS = {
    "kubeconfig": _option("kubeconfig", "path"),
    "context": _option("context", "str"),
    "host": _option("host", "str"),
    "api_key": _option("api_key", "str", secret=True),
    "username": _option("username", "str"),
    "password": _option("password", "str", secret=True),
    "validate_certs": _option("validate_certs", "bool", "verify_ssl"),
    "ca_cert": _option("ca_cert", "path", "ssl_ca_cert"),
    "client_cert": _option("client_cert", "path", "cert_file"),
    "client_key": _option("client_key", "path", "key_file"),
    "proxy": _option("proxy", "str"),
    "persist_config": _option("persist_config", "bool"),
}
# The attribute of the client's Configuration that an option sets as it is.
ATTRIBUTES = {"host": "host", "username": "username", "password": "password", "proxy": "proxy"}
ATTRIBUTES.update(validate_certs="verify_ssl", ca_cert="ssl_ca_cert", client_cert="cert_file", client_key="key_file")


class Refused(Exception):
    """An error response, with the API server's own sentence."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Api:
    def __init__(self, module: AnsibleModule) -> None:
        if kubernetes is None:
            module.fail_json(msg=missing_required_lib("kubernetes"))
        client = kubernetes.client.ApiClient(_configuration(module.params))
        self._client = kubernetes.dynamic.DynamicClient(client, discoverer=lambda *_: None)

    def call(self, method: str, path: str, body: Any = None) -> Any:
        kind = "application/merge-patch+json" if method == "patch" else "application/json"
        try:
            response = self._client.request(method, path, body=body, content_type=kind, serialize=False)
        except kubernetes.dynamic.exceptions.DynamicApiError as error:
            raise Refused(error.status, error.summary()) from None
        return json.loads(response.data)

    def get_or_none(self, path: str) -> Any:
        try:
            return self.call("get", path)
        except Refused as error:
            if error.code != 404:
                raise
            return None

    def locate(self, api_version: str, kind: str, namespace: str | None, name: str) -> tuple[str, bool]:
        """Returns the path of an object, and whether its kind has a status subresource."""
        root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
        served = (self.get_or_none(root) or {}).get("resources", [])
        for resource in served:
            names = (resource["kind"], resource["name"], resource.get("singularName"), *resource.get("shortNames", ()))
            if "/" in resource["name"] or kind not in names:
                continue
            if resource["namespaced"]:
                if not namespace:
                    raise Refused(400, f"{kind} is namespaced: give the task a namespace")
                root += f"/namespaces/{quote(namespace, safe='')}"
            has_status = any(other["name"] == resource["name"] + "/status" for other in served)
            return f"{root}/{resource['name']}/{quote(name, safe='')}", has_status
        raise Refused(404, f"the API server has no kind {kind} in {api_version}: install its CRD, or correct the task")


def _configuration(params: dict[str, Any]) -> Any:
    configuration = kubernetes.client.Configuration()
    configuration.no_proxy = os.environ.get("K8S_AUTH_NO_PROXY")
    if not (params["host"] and (params["api_key"] or params["password"])):
        if params["kubeconfig"] or params["context"] or "KUBERNETES_SERVICE_HOST" not in os.environ:
            kubernetes.config.load_kube_config(
                params["kubeconfig"], params["context"], configuration, bool(params["persist_config"])
            )
        else:
            kubernetes.config.load_incluster_config(configuration)
    for option, attribute in ATTRIBUTES.items():
        if params[option] is not None:
            setattr(configuration, attribute, params[option])
    if params["api_key"]:
        configuration.api_key = {"authorization": f"Bearer {params['api_key']}"}
    return configuration
