"""Reads and copies the keywords of tasks and blocks, with the same results in less time.

Ansible reads each of some fifty keywords several times for each task, and copies
every task of an included block with all its parents. Few of the keywords are set.
"""

from __future__ import annotations

import copy
import functools
import sys
from typing import Any

from ansible.playbook import attribute, base

from playloop.warm import patching
from playloop.warm.copies import UNCHANGING

UNSET = base.Sentinel
# What a copy of a task or a block takes over beside its keywords. Older versions have no _origin.
STATE = ("_loader", "_variable_manager", "_validated", "_finalized", "_uuid", "_ds", "_origin")

_copy_by_ansible = base.FieldAttributeBase.copy
_inherit_by_ansible = attribute.FieldAttribute.__get__
_get_by_ansible = attribute.Attribute.__get__


def read_faster() -> None:
    patching.expect_only(_get_by_ansible, "Sentinel callable default getattr hasattr name setattr")
    patching.expect_only(attribute.Attribute.__set__, "alias name setattr")
    patching.expect_only(
        _inherit_by_ansible, "AttributeError Sentinel _get_parent_attribute callable default getattr hasattr name"
    )
    field = functools.cached_property(lambda keyword: sys.intern(f"_{keyword.name}"))
    field.__set_name__(attribute.Attribute, "field")
    attribute.Attribute.field = field
    attribute.Attribute.__get__, attribute.Attribute.__set__ = _get, _set
    attribute.FieldAttribute.__get__ = _inherit


def copy_faster() -> None:
    errors = "AnsibleError RecursionError RuntimeError"
    steps = "Sentinel __class__ fattributes getattr hasattr setattr shallowcopy"
    patching.expect_only(_copy_by_ansible, " ".join([errors, steps, *STATE]))
    base.FieldAttributeBase.copy = _copy


def _get(keyword: Any, owner: Any, kind: Any = None) -> Any:
    value = getattr(owner, keyword.field, UNSET)
    if value is not UNSET:
        return value
    return _get_by_ansible(keyword, owner, kind) if callable(keyword.default) else keyword.default


def _set(keyword: Any, owner: Any, value: Any) -> None:
    setattr(owner, keyword.field, value)
    if keyword.alias:
        setattr(owner, f"_{keyword.alias}", value)


def _inherit(keyword: Any, owner: Any, kind: Any = None) -> Any:
    value = getattr(owner, keyword.field, UNSET)
    is_final = getattr(owner, "_squashed", False) or getattr(owner, "_finalized", False)
    inherits = not is_final and hasattr(owner, "_get_parent_attribute")
    if inherits and (keyword.extend or value is UNSET and _is_set_above(owner, keyword.field)):
        return _inherit_by_ansible(keyword, owner, kind)
    if value is not UNSET:
        return value
    return keyword.default() if callable(keyword.default) else keyword.default


def _is_set_above(owner: Any, field: str) -> bool:
    """Looks in more places than Ansible would inherit from, and leaves the choice among them to Ansible."""
    role = play = None
    while owner is not None:
        own = owner.__dict__
        if own.get(field, UNSET) is not UNSET:
            return True
        if own.get("_role") is not role and getattr(role := own.get("_role"), field, UNSET) is not UNSET:
            return True
        if own.get("_play", play) is not play and getattr(play := own["_play"], field, UNSET) is not UNSET:
            return True
        for dependent in own.get("_dep_chain") or ():
            if getattr(dependent, field, UNSET) is not UNSET:
                return True
        owner = own.get("_parent")
    return False


@functools.cache
def _fields(kind: Any) -> dict[str, Any]:
    return {sys.intern(f"_{name}"): UNSET for name in kind.fattributes}


def _copy(original: Any) -> Any:
    kind: Any = type(original)
    try:
        made = kind()
    except RecursionError:  # Ansible has words for a role that includes itself
        return _copy_by_ansible(original)
    fields, keywords = vars(made), _fields(kind)
    fields.update(keywords)
    for name, value in vars(original).items():
        if value is UNSET:
            continue
        if name in keywords:
            fields[name] = value if type(value) in UNCHANGING else copy.copy(value)
        elif name in STATE:
            fields[name] = value
    return made
