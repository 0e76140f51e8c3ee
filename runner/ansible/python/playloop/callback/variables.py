"""Changes how Ansible looks up variables. It is done from the callback, which both engines load."""

from __future__ import annotations

from typing import Any

from ansible import template
from ansible.vars.hostvars import HostVars, HostVarsVars
from ansible.vars.manager import VariableManager


def offer_meta() -> None:
    """Old roles read `meta`. No variable ranks below a role's defaults, so it is added after all of them."""
    get_vars = VariableManager.get_vars
    if hasattr(get_vars, "offers_meta"):
        return

    def with_meta(*args: Any, **kwargs: Any) -> Any:
        variables = get_vars(*args, **kwargs)
        if "ansible_operator_meta" in variables:
            variables.setdefault("meta", variables["ansible_operator_meta"])
        return variables

    with_meta.offers_meta = True  # type: ignore[attr-defined]
    VariableManager.get_vars = with_meta


def distrust_hostvars() -> None:
    """Before 2.19, some releases forget that a value is data once it is read through hostvars."""
    context: Any = vars(template).get("AnsibleContext")
    is_unsafe = getattr(context, "_is_unsafe", None)
    if is_unsafe is None or hasattr(is_unsafe, "knows_hostvars"):
        return

    def with_hostvars(self: Any, value: Any) -> bool:
        return isinstance(value, (HostVars, HostVarsVars)) or bool(is_unsafe(self, value))

    with_hostvars.knows_hostvars = True  # type: ignore[attr-defined]
    context._is_unsafe = with_hostvars
