"""Keeps forced handlers, which are our default, from breaking a role on the first releases of 2.15 and 2.16."""

from __future__ import annotations

from typing import Any

from ansible.executor.play_iterator import IteratingStates, PlayIterator


def keep_rescue_of_handlers() -> None:
    """Lets the block around `meta: flush_handlers` rescue a handler that fails.

    Those releases look for a rescue only in the outermost block, and forcing handlers puts a block around all others.
    """
    set_failed = getattr(PlayIterator, "_set_failed_state", None)  # a later release may lack it
    has_the_fault = set_failed is not None and "HANDLERS" in set_failed.__code__.co_names
    if not has_the_fault:
        return
    mark_failed = PlayIterator.mark_host_failed

    def fail_where_the_flush_stands(iterator: Any, host: Any) -> None:
        state = iterator.get_state_for_host(host.name)
        if iterator._play.force_handlers and state.run_state == IteratingStates.HANDLERS:
            state.update_handlers = True
            state.run_state = state.pre_flushing_run_state
        mark_failed(iterator, host)

    PlayIterator.mark_host_failed = fail_where_the_flush_stands
