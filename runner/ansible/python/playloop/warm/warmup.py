"""Loads in the parent what runs will need, installs the patches, and checks them with a quick test play."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
from collections.abc import Sequence

from ansible import cli
from ansible.plugins import loader

from playloop.warm import child, k8s, patching, plugins, testplay
from playloop.warm.adapter import adapter
from playloop.warm.patches import Patch

PLUGINS = {
    loader.action_loader: "command copy gather_facts include_vars normal set_stats shell template "
    "kubernetes.core.k8s kubernetes.core.k8s_info kubernetes.core.k8s_exec",
    loader.lookup_loader: "dict file first_found items list password template vars kubernetes.core.k8s",
}


def init_plugin_loader() -> None:
    loader.init_plugin_loader()
    cli.init_plugin_loader = lambda *_: None  # it can be done only once


def prepare(patches: Sequence[Patch], args: list[str]) -> None:
    """Raises if runs must not be forked from this process."""
    with plugins.only_ours(), testplay.neutral_settings(), adapter.playing_in_the_parent():
        for patch in patches:
            patch.install()
        _load_common_plugins()
        gc.freeze()  # imports leave little garbage, and to look for it takes a twentieth of the start
        testplay.play([*args, "--extra-vars={}"], "quick")
    child.forget_last_play()
    plugins.let_projects_shadow_ours()
    os.register_at_fork(after_in_child=k8s.forget_connections)
    for step in patching.last_steps:
        step()
    _share_memory_with_forks()


def _load_common_plugins() -> None:
    for kind, names in PLUGINS.items():
        for name in names.split():
            with patching.skipped_if_broken():  # a run that needs it will say what is wrong
                kind.get(name, class_only=True)


def _share_memory_with_forks() -> None:
    gc.collect()
    gc.freeze()  # or a child's collector would touch, and so copy, every page
    gc.enable()
    with contextlib.suppress(AttributeError):  # glibc has it
        ctypes.CDLL(None).malloc_trim(0)
