"""Imports each typed API and model of the Kubernetes client when it is used. Modules use few of the 800."""

from __future__ import annotations

import importlib.util
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

CLIENT = "kubernetes.client"
PACKAGES = (CLIENT, f"{CLIENT}.api", f"{CLIENT}.apis", f"{CLIENT}.models")
GOOGLE_LOGIN = "google.auth.transport.requests"  # only for a kubeconfig with the auth-provider gcp
ONE_CLASS = re.compile(r"(?m)^from (kubernetes\.client\.(?:api|models)\.\w+) import (\w+)$")
ALL_APIS = re.compile(r"(?m)^from kubernetes\.client\.api import \*$")  # apis is the old name of api


def install() -> None:
    if not importlib.util.find_spec("kubernetes"):  # a project need not have the client
        return
    sys.meta_path.insert(0, _Finder())
    client = importlib.import_module(CLIENT)
    _ = client.CoreV1Api, client.VersionApi, client.models.V1Pod  # no test play would notice that they are lost


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in PACKAGES or name == GOOGLE_LOGIN else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            is_package = name in PACKAGES
            spec.loader = _Loader(name, spec.loader.path) if is_package else importlib.util.LazyLoader(spec.loader)
        return spec


class _Loader(SourceFileLoader):
    """Runs a package's __init__.py without the lines that it can make up for later."""

    def exec_module(self, package: ModuleType) -> None:
        source = self.get_source(self.name) or ""
        if ALL_APIS.search(source):
            api = importlib.import_module(f"{CLIENT}.api")
            vars(package)["__getattr__"] = lambda name: getattr(api, name)
        else:
            _import_on_use(package, {name: home for home, name in ONE_CLASS.findall(source)})
        rest = ALL_APIS.sub("", ONE_CLASS.sub("", source))
        exec(compile(rest, self.path, "exec", dont_inherit=True), vars(package))


def _import_on_use(package: ModuleType, homes: dict[str, str]) -> None:
    def find(name: str) -> Any:
        if name == "__all__":
            return [each for each in dir(package) if not each.startswith("_")]
        if name in homes:
            return getattr(importlib.import_module(homes[name]), name)
        submodule = f"{package.__name__}.{name}"
        if submodule in PACKAGES or submodule in homes.values():
            return importlib.import_module(submodule)
        raise AttributeError(f"module {package.__name__!r} has no attribute {name!r}")

    vars(package).update(__getattr__=find, __dir__=lambda: [*vars(package), *homes])
