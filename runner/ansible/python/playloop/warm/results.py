"""Hands the result of a task that had no worker to the strategy, without the pipe, the thread and the poll between."""

from __future__ import annotations

import pickle
from multiprocessing.reduction import ForkingPickler
from types import SimpleNamespace
from typing import Any

from ansible.plugins import strategy

_strategies: list[Any] = []  # the one that is starting a task


def install() -> None:
    queue_task = strategy.StrategyBase._queue_task

    def queue_and_tell(starter: Any, *args: Any, **kwargs: Any) -> Any:
        _strategies.append(starter)
        try:
            return queue_task(starter, *args, **kwargs)
        finally:
            _strategies.pop()

    strategy.StrategyBase._queue_task = queue_and_tell


def can_deliver() -> bool:
    """A project's strategy may start its tasks in a way of its own."""
    return bool(_strategies)


def pack(queue: Any, *args: Any, **kwargs: Any) -> bytes:
    """Returns what the queue would send for a result. It is pickled all the same, since that copies or refuses it."""
    sent = []
    outbox = SimpleNamespace(put=lambda item, **_: sent.append(ForkingPickler.dumps(item)))
    type(queue).send_task_result(outbox, *args, **kwargs)
    return bytes(sent[0])


def deliver(packed: bytes) -> None:
    starter = _strategies[-1]
    before = len(starter._results)
    strategy.results_thread_main(_WithOneResult(starter, pickle.loads(packed)))
    if len(starter._results) == before:  # it would wait for ever
        raise RuntimeError("the strategy did not take the result of a task")


class _WithOneResult:
    """Is the strategy, but for a queue that has one result and then ends."""

    def __init__(self, real: Any, result: Any) -> None:
        self._real, self._final_q = real, SimpleNamespace(get=[strategy._sentinel, result].pop)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)
