"""Runs Python modules without packing them and starting a new interpreter.

Ansible's own _execute_module still does everything around the module. Only the
packing and the command that would start it are replaced.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import mmap
import os
import sys
from collections.abc import Iterator
from typing import Any

from ansible import constants as C
from ansible.plugins.action import ActionBase
from ansible.plugins.loader import module_loader

from playloop.warm import environment, k8s, launch, patching, plugins, searches, sources
from playloop.warm.adapter import adapter

# These leave no state behind, so they run in the task's own process.
IN_PLACE = {
    "kubernetes.core": "k8s k8s_info k8s_exec k8s_log k8s_scale k8s_json_patch k8s_service k8s_cluster_info",
    "operator_sdk.util": "k8s_status k8s_event requeue_after osdk_metric",
}
# Any other may change the environment, the umask or the working directory, so each call gets a fork.
# For these the parent imports what they import: setup has some sixty module_utils.
PRELOADED = {"ansible.builtin": "setup"}
# The releases of operator_sdk.util that were read and found to leave no state, by the digest of their code.
STATELESS_UTIL = {"24a821378994ae87112f893f4f70d0c7765b6c555ec777704b68c7ca0b8f561d": "0.5.0"}

preloaded: dict[str, sources.Module] = {}  # by path, so that a role's own module of the same name is not one of them
_was_used = mmap.mmap(-1, 1)  # shared with forks, as the test play's tasks may have workers


def _preload() -> None:
    """Compiles the listed modules that are installed, and imports what they import."""
    for listing in (IN_PLACE, PRELOADED):
        for collection, names in listing.items():
            for name in names.split():
                with patching.skipped_if_broken():  # it is then one like any other
                    _load(collection, name, listing is IN_PLACE)


def _load(collection: str, name: str, in_place: bool) -> None:
    path = module_loader.find_plugin(f"{collection}.{name}", ".py")
    if collection == "operator_sdk.util" and not plugins.is_ours(path) and _digest(path) not in STATELESS_UTIL:
        return
    package = sources.package_of(path)
    with open(path, "rb") as source:
        code = compile(source.read(), path, "exec", dont_inherit=True)
    sources.Module(code, package).execute({"__name__": f"{package}.{name}"})
    if collection == "kubernetes.core":
        in_place = in_place and k8s.pools_clients()
    preloaded[os.path.realpath(path)] = sources.Module(code, package, in_place=in_place)


def _digest(module: str) -> str:
    """Covers all modules and module_utils of the module's collection."""
    digest, folder = hashlib.sha256(), os.path.dirname(os.path.dirname(module))
    for path in sorted(glob.glob(f"{glob.escape(folder)}/module*/*.py")):
        with open(path, "rb") as source:
            digest.update(source.read())
    return digest.hexdigest()


def install() -> None:
    _preload()
    patching.last_steps.extend((_check_use, sources.forget))
    execute_module = ActionBase._execute_module

    def execute(action: Any, module_name: Any = None, module_args: Any = None, *args: Any, **kwargs: Any) -> Any:
        plan = None if args else _plan(action, module_name or action._task.action, kwargs)
        try:
            with _shortcut(action, *plan) if plan else contextlib.nullcontext():
                return execute_module(action, module_name, module_args, *args, **kwargs)
        finally:
            if not plan:
                searches.forget_files()

    ActionBase._execute_module = execute


def _check_use() -> None:
    if not _was_used[0]:
        raise patching.Changed("the test play took no fast path")


def skip_k8s_folder() -> None:
    needs_tmp = ActionBase._early_needs_tmp_path

    def early_needs_tmp(action: Any) -> Any:
        # The k8s action never uses the folder, and _execute_module makes one if it needs it.
        return needs_tmp(action) and not type(action).__module__.startswith("ansible_collections.kubernetes.core.")

    ActionBase._early_needs_tmp_path = early_needs_tmp


def _plan(action: Any, name: str, options: dict[str, Any]) -> tuple[sources.Module, dict[str, str]] | None:
    """Returns the module and what its task changes in the environment, or None for Ansible's own path."""
    if options.get("wrap_async") or not _starts_our_interpreter(action, options.get("task_vars") or {}):
        return None
    path = module_loader.find_plugin(name, ".py", collection_list=action._task.collections)
    if not path or sources.shadowed_helper():
        return None
    try:
        return preloaded.get(os.path.realpath(path)) or sources.module(path), environment.changes(action)
    except Exception:  # it is unfit, or Ansible will fail on it too, in its own words
        return None


def _starts_our_interpreter(action: Any, variables: dict[str, Any]) -> bool:
    task, connection = action._task, action._connection
    if connection.transport != "local" or connection.become or task.async_val or task.timeout:
        return False
    if (
        C.DEFAULT_KEEP_REMOTE_FILES
        or C.PYTHON_MODULE_RLIMIT_NOFILE
        or "ansible_python_module_rlimit_nofile" in variables
    ):
        return False
    if not (plugins.is_built_in(connection._original_path) and plugins.is_built_in(connection._shell._original_path)):
        return False
    if task.delegate_to:
        variables = variables.get("ansible_delegated_vars", {}).get(task.delegate_to, {})
    interpreter = variables.get("ansible_python_interpreter")
    return bool(
        interpreter == sys.executable or interpreter and action._templar.template(interpreter) == sys.executable
    )


@contextlib.contextmanager
def _shortcut(action: Any, module: sources.Module, changes: dict[str, str]) -> Iterator[None]:
    def configure(module_name: str, module_args: Any, task_vars: Any) -> Any:
        try:
            return adapter.configured_module(adapter.encode_arguments(module_args), module.code.co_filename)
        except Exception:  # Ansible fails on the same arguments, in its own words
            return type(action)._configure_module(action, module_name, module_args, task_vars)

    def start(command: str, in_data: bytes, **_: Any) -> dict[str, Any]:
        _was_used[0] = 1
        in_place = module.in_place and not environment.needs_fork(changes)
        if not in_place:  # where a module makes its own temporary folder
            with contextlib.suppress(OSError):
                os.makedirs(os.path.expanduser(action.get_shell_option("remote_tmp")), 0o700, exist_ok=True)
        call = launch.Call(module, in_data, action._loader.get_basedir(), changes)
        status, out, err = launch.in_place(call) if in_place else launch.forked(call)
        return {"rc": status, "stdout": out, "stderr": err}

    hooks = {"_configure_module": configure, "_low_level_execute_command": start}
    vars(action).update(hooks, _is_pipelining_enabled=lambda *_, **__: True)
    try:
        yield
    finally:
        for name in (*hooks, "_is_pipelining_enabled"):
            delattr(action, name)
