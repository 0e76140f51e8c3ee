"""The parent: takes runs from the operator, forks one child for each, and ends what they leave behind.

It warms up once the operator has sent a line of settings on the control socket.

It sees none of a run's data. A request is one byte with six descriptors: the
run's 0 to 3, a pipe from which the child reads its job, and a lifeline. The
parent writes one byte to the lifeline before it forks. The operator shuts the
lifeline to cancel, and reads the exit status from it. It replaces a parent
that gives no sign of life on the control socket.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import resource
import selectors
import signal
import socket
import sys
import time
import traceback
from typing import Any, NoReturn

from playloop.warm import headstart

CONTROL_FD = 3
RUN_FDS = 4
SIGN_OF_LIFE_SECONDS = 1.0
PR_SET_CHILD_SUBREAPER = 36

prctl = ctypes.CDLL(None, use_errno=True).prctl


def main(question: dict[str, Any] | None) -> None:
    control = socket.socket(fileno=os.dup(CONTROL_FD))
    if question:
        headstart.answer_probe(question, control)
    with control.makefile("rb") as orders:
        settings = json.loads(orders.readline())
    try:
        headstart.catch_up(settings["newEnv"])
        left_out = prepare(settings)
        become_subreaper()
        children()
    except Exception as error:
        control.sendall(json.dumps({"problem": f"{type(error).__name__}: {error}"}).encode() + b"\n")
        return
    control.sendall(json.dumps({"leftOut": left_out}).encode() + b"\n")
    Server(control).serve()


def prepare(settings: dict[str, Any]) -> dict[str, str]:
    """Returns why each patch that does not fit this Ansible was left out."""
    from playloop.warm import patches, warmup  # here, so that a hook that has moved is reported too

    wanted = patches.wanted()
    left_out: dict[str, str] = {}
    warmup.init_plugin_loader()
    if settings["thorough"]:
        from playloop.warm import trials

        wanted, left_out = trials.find_working(wanted, settings["args"])
    warmup.prepare(wanted, settings["args"])
    return left_out


def become_subreaper() -> None:
    if prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def children() -> set[int]:
    with open(f"/proc/self/task/{os.getpid()}/children") as listing:
        return set(map(int, listing.read().split()))


class Server:
    def __init__(self, control: socket.socket) -> None:
        self.control = control
        self.lifelines: dict[int, socket.socket] = {}  # by the pid of the run's keeper
        self.wakeups, self.waker = socket.socketpair()
        self.selector = selectors.PollSelector()
        self.next_sign = 0.0

    def serve(self) -> None:
        self.waker.setblocking(False)
        signal.set_wakeup_fd(self.waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.selector.register(self.control, selectors.EVENT_READ)
        self.selector.register(self.wakeups, selectors.EVENT_READ)
        while True:
            self.give_sign_of_life()
            if not (ready := self.selector.select(SIGN_OF_LIFE_SECONDS)):
                continue
            key = ready[0][0]  # one at a time: handling it may end another
            if key.fileobj is self.wakeups:
                self.wakeups.recv(4096)
                self.reap()
            elif key.fileobj is not self.control:
                self.selector.unregister(key.fileobj)
                os.kill(key.data, signal.SIGKILL)
            elif not self.accept():
                return  # our keeper ends the runs

    def give_sign_of_life(self) -> None:
        if time.monotonic() >= self.next_sign:
            self.next_sign = time.monotonic() + SIGN_OF_LIFE_SECONDS
            with contextlib.suppress(OSError):  # the operator may be frozen or gone
                self.control.send(b"\n", socket.MSG_DONTWAIT)

    def accept(self) -> bool:
        message, descriptors, _, _ = socket.recv_fds(self.control, 1, RUN_FDS + 2)
        if not message:
            return False
        if len(descriptors) != RUN_FDS + 2:
            raise OSError("the parent has run out of descriptors")
        *passed, last = descriptors
        lifeline = socket.socket(fileno=last)
        try:
            lifeline.sendall(b"\n")  # it fails if the operator has given the run up
            pid = os.fork()
        except OSError as error:
            report(lifeline, {"error": f"the warm engine cannot fork: {error}"})
        else:
            if pid == 0:
                self.become_run(passed, lifeline)
            self.lifelines[pid] = lifeline
            self.selector.register(lifeline, selectors.EVENT_READ, pid)
        for descriptor in passed:
            os.close(descriptor)
        return True

    def become_run(self, passed: list[int], lifeline: socket.socket) -> NoReturn:
        from playloop.warm import child

        status = 250  # Ansible's own, for an unexpected error
        try:
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            for inherited in (self.control, self.wakeups, self.waker, lifeline, *self.lifelines.values()):
                inherited.close()
            become_subreaper()  # the run's orphans stay apart from those of other runs while it lives
            if pid := os.fork():
                for descriptor in passed:
                    os.close(descriptor)
                keep(pid)
            for target, descriptor in enumerate(passed[:RUN_FDS]):
                os.dup2(descriptor, target)
                os.close(descriptor)
                os.set_blocking(target, True)
            os.setsid()  # a signal to the run's process group must reach no other run
            os.set_blocking(passed[RUN_FDS], True)
            with open(passed[RUN_FDS], "rb") as pipe:
                job = json.load(pipe)
            child.enter(job)
            status = child.play(job["args"])
        except BaseException:
            traceback.print_exc()
            sys.stderr.flush()
        finally:
            os._exit(status)

    def reap(self) -> None:
        while self.lifelines:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == 0:
                return
            if lifeline := self.lifelines.pop(pid, None):
                self.kill_strays()
                with contextlib.suppress(KeyError):
                    self.selector.unregister(lifeline)
                code = os.waitstatus_to_exitcode(status)
                report(lifeline, {"code": code} if code >= 0 else {"signal": -code})

    def kill_strays(self) -> None:
        """What a run leaves behind becomes our child when the run ends, one generation at a time."""
        spared: set[int] = set()
        while strays := children() - set(self.lifelines) - spared:
            for pid in strays:
                self.give_sign_of_life()
                try:
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)
                except PermissionError:  # it has become another user
                    spared.add(pid)


def keep(run: int) -> NoReturn:
    """Waits for the run's orphans, and ends as the run does. The run could not tell them from its own children."""
    while (ended := os.wait())[0] != run:
        pass
    code = os.waitstatus_to_exitcode(ended[1])
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def report(lifeline: socket.socket, ending: dict[str, Any]) -> None:
    with lifeline, contextlib.suppress(OSError):
        lifeline.sendall(json.dumps(ending).encode())
