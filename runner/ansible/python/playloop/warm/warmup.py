"""Loads in the parent what runs will need, and checks that the hooks work with this Ansible."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import json
import os
import ssl
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from ansible import cli
from ansible import constants as C
from ansible.plugins import loader
from ansible.utils import display

from playloop.warm import (
    child,
    copies,
    data,
    garbage,
    k8s,
    keywords,
    launch,
    modules,
    plugins,
    searches,
    shelf,
    sources,
    tasks,
    templates,
)

EVENTS_FD = 3
PLUGINS = {
    loader.action_loader: "command copy gather_facts include_vars normal set_stats shell template "
    "kubernetes.core.k8s kubernetes.core.k8s_info kubernetes.core.k8s_exec",
    loader.lookup_loader: "dict file first_found items list password template vars kubernetes.core.k8s",
}
# The test play is ours: it must not call the user's plugins and scripts, or write to their cache and log.
NEUTRAL = {
    "CALLBACKS_ENABLED": [],
    "CACHE_PLUGIN": "memory",
    "INVENTORY_ENABLED": ["host_list", "script", "auto", "yaml", "ini", "toml"],
    "VARIABLE_PLUGINS_ENABLED": ["host_group_vars"],
    "DEFAULT_VAULT_PASSWORD_FILE": None,
    "DEFAULT_VAULT_IDENTITY_LIST": [],
    "BECOME_PASSWORD_FILE": None,
    "CONNECTION_PASSWORD_FILE": None,
    "TAGS_RUN": [],
    "TAGS_SKIP": [],
}


def prepare(settings: dict[str, Any]) -> None:
    """Raises if runs must not be forked from this process."""
    loader.init_plugin_loader()
    cli.init_plugin_loader = lambda *_: None  # it can be done only once
    with plugins.only_ours(), _neutral_settings():
        _load(settings["bundled"])
        _check_by_playing(settings["args"])
    child.forget_last_play()
    child.build_parser(settings["args"][0])
    templates.forget()
    plugins.let_projects_shadow_ours()
    sources.forget()
    shelf.open_in(os.path.join(tempfile.gettempdir(), "compiled"))
    garbage.collect_seldom()
    with contextlib.suppress(AttributeError):  # glibc has it
        ctypes.CDLL(None).malloc_trim(0)


def _load(bundled: str) -> None:
    modules.load(bundled)
    k8s.slim()
    gc.collect()
    copies.install()
    keywords.install()
    searches.install()
    templates.install()
    modules.install()
    tasks.install()
    data.install()
    _load_tls()
    os.register_at_fork(after_in_child=k8s.forget_connections)
    for kind, names in PLUGINS.items():
        for name in names.split():
            with contextlib.suppress(Exception):  # a run that needs it will say what is wrong
                kind.get(name, class_only=True)


def _load_tls() -> None:
    """OpenSSL loads each algorithm at its first use. This hello goes into a buffer, and gets no answer."""
    with contextlib.suppress(Exception):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if certifi := sys.modules.get("certifi"):  # any one certificate will do
            context.load_verify_locations(cadata="".join(certifi.contents().partition(ssl.PEM_FOOTER)[:2]))
        context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="localhost").do_handshake()


@contextlib.contextmanager
def _neutral_settings() -> Iterator[None]:
    """Ansible reads a setting either from its constants or anew, and has opened its log at import."""
    configured, read, log = {name: getattr(C, name) for name in NEUTRAL}, C.config.get_config_value, display.logger

    def neutral(name: str, *args: Any, **kwargs: Any) -> Any:
        return NEUTRAL[name] if name in NEUTRAL else read(name, *args, **kwargs)

    vars(C).update(NEUTRAL)
    C.config.get_config_value, display.logger = neutral, None
    try:
        yield
    finally:
        vars(C).update(configured)
        del C.config.get_config_value
        display.logger = log


def _check_by_playing(args: list[str]) -> None:
    with tempfile.TemporaryFile() as events:
        os.dup2(events.fileno(), EVENTS_FD)
        status = child.play([*args, "--extra-vars={}", os.path.join(os.path.dirname(__file__), "warmup.yml")])
        events.seek(0)
        sent = [json.loads(line) for line in events]
    if status != 0 or not sent or "requeueAfter" not in sent[-1]:
        failures = [event["message"] for event in sent if event.get("outcome") == "failed"]
        raise RuntimeError(f"the test play exited with status {status}. {' '.join(failures)}")
    if not sum(launch.calls.values()):
        raise RuntimeError("the test play took no fast path")
