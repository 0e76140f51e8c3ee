"""Spares a small run most of the garbage collector's work."""

from __future__ import annotations

import functools
import gc
import resource

from playloop.warm import patching

USUAL = gc.get_threshold()
SPARE_KIB = 40 << 10


def install() -> None:
    patching.last_steps.append(_collect_seldom)


def _collect_seldom() -> None:
    gc.set_threshold(200_000)
    _at_first.cache_clear()


def check() -> None:
    """The collector counts objects, and the few that a task leaves in cycles may hold large values."""
    if _at_first() + SPARE_KIB < _peak():
        gc.set_threshold(*USUAL)


def _peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


_at_first = functools.cache(_peak)
