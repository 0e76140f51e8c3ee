"""Reads a file of YAML or JSON as Ansible does, and knows the line of each value in it."""

from __future__ import annotations

import contextlib
import re
from typing import Any

import ansible.template
import yaml
from ansible.parsing.dataloader import DataLoader
from ansible.parsing.vault import is_encrypted_file
from ansible.release import __version__

# Since 2.19, a value has tags for its place and for being trusted. Before, it has attributes.
TAGGED = int(__version__.split(".")[1]) >= 19
FILES = DataLoader()


class Unreadable(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


def read(path: str) -> Any:
    """Returns None for a vaulted file, since only a run has the password."""
    try:
        with open(path, "rb") as file:
            if is_encrypted_file(file):
                return None
            text = file.read().decode(errors="surrogateescape")
        content = _parse(text, path)
    except Exception as error:
        raise _explained(error) from error
    if not line_of(content):  # JSON has no lines, and a comment has Ansible read it as YAML
        with contextlib.suppress(Exception):  # not all JSON is YAML
            if (with_lines := _parse(text + "\n#", path)) == content and "__ansible_" not in text:
                return with_lines
    return content


def _parse(text: str, path: str) -> Any:
    return _without_vaults(FILES.load(ansible.template.trust_as_template(text) if TAGGED else text, path))


def _without_vaults(node: Any) -> Any:
    """Puts a template in place of each vaulted value: both are known only in a run, and a template can be looked at."""
    if type(node).__name__ in ("EncryptedString", "AnsibleVaultEncryptedUnicode"):
        return "{{ vaulted }}"
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        node[key] = _without_vaults(node[key])
    return node


def _explained(error: Exception) -> Unreadable:
    cause: Any = error
    while cause and not isinstance(cause, yaml.MarkedYAMLError):
        cause = cause.__context__
    if cause and cause.problem_mark:
        return Unreadable(cause.problem_mark.line + 1, f"bad YAML: {cause.problem}")
    if isinstance(error.__context__, UnicodeError) or isinstance(error, UnicodeError):
        return Unreadable(1, "the file is not UTF-8: save it as that")
    return Unreadable(1, first_sentence(error))


def first_sentence(error: BaseException) -> str:
    return " ".join(re.split(r"\n\nThe error appears|\nOrigin:", str(error))[0].split())


def line_of(node: Any) -> int:
    """Returns 0 for a value that does not know its line."""
    if not TAGGED:
        return int(getattr(node, "ansible_pos", ("", 0))[1])
    from ansible._internal._datatag._tags import Origin

    return getattr(Origin.get_tag(node), "line_num", None) or 0


def is_evaluated(text: str) -> bool:
    """Is false for text that is tagged !unsafe, or lies within something that is."""
    return ansible.template.is_trusted_as_template(text) if TAGGED else not hasattr(text, "__UNSAFE__")
