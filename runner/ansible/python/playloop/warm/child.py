"""Makes a fork of the parent behave as a fresh ansible-playbook."""

from __future__ import annotations

import multiprocessing
import os
import sys
import tempfile
from typing import Any

from ansible import constants as C
from ansible.cli.playbook import PlaybookCLI
from ansible.utils import vars as variables
from ansible.utils.context_objects import GlobalCLIArgs
from ansible.utils.display import Display

from playloop.warm import k8s, patching, plugins

# Ansible reads its settings at import. These are the ones that differ from run to run.
PER_RUN_SETTINGS = ("DEFAULT_LOCAL_TMP", "DEFAULT_ROLES_PATH", "DEFAULT_STDOUT_CALLBACK")


def play(args: list[str]) -> int:
    """Runs ansible-playbook in this process, and returns its exit status."""
    sys.argv = args
    try:
        PlaybookCLI.cli_executor(args)
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 0


def forget_last_play() -> None:
    """Called in the parent, after its warm-up."""
    GlobalCLIArgs._Singleton__instance = None
    vars(variables.load_extra_vars).clear()
    vars(variables.load_options_vars).clear()
    display = Display()
    for shown in (display._warns, display._deprecations, display._errors):
        shown.clear()


def build_parser_once() -> None:
    patching.last_steps.append(_build_parser)


def _build_parser() -> None:
    """Called in the parent, under the user's settings, which give the flags their defaults."""
    cli = PlaybookCLI(["ansible-playbook"])
    cli.init_parser()
    PlaybookCLI.init_parser = lambda other: setattr(other, "parser", cli.parser)


def enter(job: dict[str, Any]) -> None:
    os.environ.clear()
    os.environ.update(entry.split("=", 1) for entry in job["env"] if "=" in entry)
    os.chdir(job["dir"])
    tempfile.tempdir = None
    multiprocessing.current_process().authkey = os.urandom(32)  # it guards the server for a run's workers
    for name in PER_RUN_SETTINGS:
        setattr(C, name, C.config.get_config_value(name))
    k8s.reset()
    plugins.look_again()
