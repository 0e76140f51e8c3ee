"""Spares a small run most of the garbage collector's work."""

from __future__ import annotations

import functools
import gc
import resource

USUAL = gc.get_threshold()
SPARE_KIB = 40 << 10


def collect_seldom() -> None:
    """Called last in the parent."""
    gc.collect()
    gc.freeze()  # or a child's collector would touch, and so copy, every page
    gc.enable()
    gc.set_threshold(200_000)
    _at_first.cache_clear()


def check() -> None:
    """The collector counts objects, and the few that a task leaves in cycles may hold large values."""
    if _at_first() + SPARE_KIB < _peak():
        gc.set_threshold(*USUAL)


def _peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


_at_first = functools.cache(_peak)
