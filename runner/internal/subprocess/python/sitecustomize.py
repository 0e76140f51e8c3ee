"""Keeps the Kubernetes client's way to the gateway clear of any web proxy, in each Python that a run starts.

No variable can do that: release 35.0.0 takes a proxy from the environment and drops NO_PROXY, and a task may set its
own. Python imports this file as it starts, so it loads next to nothing, and suits any Python 3.
"""

import os
import sys
from importlib.machinery import PathFinder
from types import ModuleType

GATEWAY = "127.0.0.1"


def exempt_requests(module: ModuleType) -> None:
    def read(configuration: object) -> object:
        is_gateway = str(getattr(configuration, "host", "")).startswith("https://" + GATEWAY + ":")
        return GATEWAY if is_gateway else vars(configuration).get("no_proxy")

    def write(configuration: object, hosts: object) -> None:
        vars(configuration)["no_proxy"] = hosts

    module.Configuration.no_proxy = property(read, write)


def exempt_streams(module: ModuleType) -> None:
    """An exec goes through the package websocket, which asks the environment if the client names no proxy."""
    choose = vars(module).get("get_proxy_info")

    def get_proxy_info(hostname: str, is_secure: bool, *args: object, **kwargs: object) -> object:
        is_gateway = hostname == GATEWAY and is_secure
        return (None, 0, None) if is_gateway or not choose else choose(hostname, is_secure, *args, **kwargs)

    vars(module)["get_proxy_info"] = get_proxy_info


AMENDMENTS = {"kubernetes.client.configuration": exempt_requests, "websocket._url": exempt_streams}


class Amender:
    """Amends a module just after its import."""

    def find_spec(self, name: str, path: "list[str] | None" = None, target: object = None) -> object:
        spec = PathFinder.find_spec(name, path) if name in AMENDMENTS else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_amend(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # an archive has one loader for all its modules
                    AMENDMENTS[name](module)

            vars(spec.loader)["exec_module"] = execute_and_amend
        return spec


def give_way() -> None:
    """Python imports only one sitecustomize, and the system or the project may have its own."""
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


sys.meta_path.insert(0, Amender())  # type: ignore[arg-type]
give_way()
