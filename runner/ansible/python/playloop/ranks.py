"""Ranks the undeclared keys of a spec just above a role's defaults, and notes those that lose to another variable."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ansible.errors import AnsibleError
from ansible.utils.vars import combine_vars
from ansible.vars.manager import VariableManager

# The extra var in which the operator passes those keys.
UNDECLARED = "playloop_undeclared"
# Ansible sets these after the extra vars, so to declare such a key would not help.
MAGIC = frozenset(
    "environment groups hostvars omit play_hosts playbook_dir role_name role_names role_path role_uuid vars".split()
)


def rank_undeclared_keys() -> None:
    get_vars = VariableManager.get_vars
    if hasattr(VariableManager, "playloop_losers"):
        return

    def with_undeclared(manager: Any, play: Any = None, host: Any = None, *args: Any, **kwargs: Any) -> Any:
        undeclared = manager.extra_vars.get(UNDECLARED)
        if not undeclared:
            return get_vars(manager, play, host, *args, **kwargs)
        if host:
            # What an inventory says of all hosts has just that rank. A play can have the inventory read again.
            everyone = manager._inventory.groups["all"]
            everyone.vars = {**undeclared, **everyone.vars}
        elif play:
            play = _PlayWithUndeclared(play, undeclared)
        variables = get_vars(manager, play, host, *args, **kwargs)
        for name, value in undeclared.items():
            if name not in variables:  # there is neither a host nor a play
                variables[name] = value
            elif _has_lost(manager, name, value, variables[name]):
                manager.playloop_losers |= {name}
        return variables

    VariableManager.playloop_losers = frozenset()
    VariableManager.get_vars = with_undeclared


def losers(manager: Any) -> frozenset[str]:
    """Returns the names of the undeclared keys that have lost so far."""
    return getattr(manager, "playloop_losers", frozenset())


class _PlayWithUndeclared:
    """Without a host there are no inventory variables, so those of the play come right after the defaults."""

    def __init__(self, play: Any, undeclared: Mapping[str, Any]) -> None:
        self._play = play
        self._undeclared = undeclared

    def get_vars(self) -> Any:
        return combine_vars(self._undeclared, self._play.get_vars())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._play, name)


def _has_lost(manager: Any, name: str, given: Any, found: Any) -> bool:
    """Tells whether the variable would have another value if the key were an extra var."""
    if found is given or name in MAGIC or name in manager.extra_vars or name in manager.playloop_losers:
        return False
    as_extra_var = combine_vars({name: found}, {name: given})[name]  # hash_behaviour may merge the two
    try:
        # Before 2.19, a number that has passed through a template is text.
        return bool(as_extra_var != found and str(as_extra_var) != found)
    except AnsibleError:  # a vaulted value that cannot be opened
        return True
