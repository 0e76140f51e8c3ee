"""Runs a module's code in this process or in a fork, so that it sees what a new interpreter would show it."""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import logging
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from ansible.module_utils.common import warnings
from ansible.utils.display import Display

from playloop.warm import k8s, sources
from playloop.warm.adapter import adapter

report_crash = adapter.crash_reporter()


@dataclass(frozen=True)
class Call:
    module: sources.Module
    arguments: bytes
    directory: str
    environment: dict[str, str]


def in_place(call: Call) -> tuple[int, str, str]:
    out, err, before = _Capture(sys.stdout), _Capture(sys.stderr), os.getcwd()
    os.chdir(call.directory)
    try:
        with _environment(call.environment), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            return _run(call, {"__name__": "__main__"}), out.getvalue(), err.getvalue()
    finally:
        os.chdir(before)


def forked(call: Call) -> tuple[int, str, str]:
    with _output_file() as out, _output_file() as err:
        with Display()._lock:
            pid = os.fork()
        if pid == 0:
            status = 1
            try:
                _become_module_process(call, out.fileno(), err.fileno())
                main = sys.modules["__main__"] = ModuleType("__main__")
                status = _run(call, vars(main))
                _end_as_an_interpreter()
            finally:
                os._exit(status)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        out.seek(0)
        err.seek(0)
        return (status if status >= 0 else 128 - status), out.read(), err.read()  # as a shell reports a signal


def _run(call: Call, namespace: dict[str, Any]) -> int:
    warnings._global_warnings.clear()
    warnings._global_deprecations.clear()
    k8s.forget_default()
    adapter.set_arguments(call.arguments)
    try:
        call.module.execute(namespace)
        adapter.report_no_exit()
    except SystemExit as stop:
        if isinstance(stop.code, int) or stop.code is None:
            return stop.code or 0
        print(stop.code, file=sys.stderr)
    except Exception as error:
        report_crash(error)
    finally:
        adapter.set_arguments(None)
        k8s.forget_default()
    return 1


@contextlib.contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


class _Capture(io.StringIO):
    """Takes what this thread prints. Ansible's result thread may print at the same time."""

    def __init__(self, stream: Any) -> None:
        super().__init__()
        self._stream, self._thread = stream, threading.get_ident()

    def write(self, text: str) -> int:
        return super().write(text) if threading.get_ident() == self._thread else int(self._stream.write(text))


def _output_file() -> Any:
    return tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace")


def _become_module_process(call: Call, out: int, err: int) -> None:
    gc.freeze()  # what the collector knows from here on is the module's
    atexit._clear()
    logging.root.handlers.clear()  # Ansible's log
    logging.root.setLevel(logging.WARNING)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for descriptor, source in enumerate((os.open(os.devnull, os.O_RDONLY), out, err)):
        os.dup2(source, descriptor)
    sys.stdin, sys.stdout, sys.stderr = (os.fdopen(fd, mode, closefd=False) for fd, mode in enumerate("rww"))
    sys.argv = [call.module.code.co_filename]
    os.chdir(call.directory)
    os.environ.update(call.environment, PWD=call.directory)
    time.tzset()
    tempfile.tempdir = None
    k8s.reset()
    sys.meta_path.insert(0, sources.Importer(call.module.helpers))
    adapter.become_module_process()


def _end_as_an_interpreter() -> None:
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for value in gc.get_objects():
        if type(value) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                value.flush()
