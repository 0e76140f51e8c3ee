"""Lists the variables that roles and playbooks set themselves, in any way that ranks above a role's defaults."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable
from typing import Any

from ansible.errors import AnsibleParserError
from ansible.parsing.mod_args import ModuleArgsParser
from ansible.playbook.role.include import RoleInclude
from ansible.plugins import loader

from playloop import documents
from playloop.check import Checker, Place, Scope, as_list, files, is_template

ENDINGS = (".yml", ".yaml", ".json")


def main(request: dict[str, Any]) -> None:
    loader.init_plugin_loader()
    found = []
    for target in request["targets"]:
        collector = Collector()
        collector.target(target["playbook"], target["role"], target["rolesPath"].split(os.pathsep))
        found.append(sorted(collector.names))
    print("\n" + json.dumps(found))


class Collector(Checker):
    """Follows the walk of a check. What cannot be read is for the check to report."""

    def __init__(self) -> None:
        super().__init__(warm=False)
        self.names: set[str] = set()

    def later(self, judge: Callable[..., None], place: Place, *arguments: Any) -> None:
        """Nothing is judged here."""

    def add(self, *names: Any) -> None:
        self.names.update(str(name) for name in names if not is_template(name))

    def add_keys(self, variables: Any) -> None:
        for mapping in as_list(variables):
            if isinstance(mapping, dict):
                self.add(*mapping)

    def add_files(self, paths: list[str]) -> None:
        for path in filter(os.path.isfile, paths):
            with contextlib.suppress(documents.Unreadable):
                self.add_keys(documents.read(path))

    def playbook(self, path: str) -> None:
        for folder in ("group_vars", "host_vars"):
            self.add_files(files(os.path.dirname(path), f"{folder}/**/*", ""))
        super().playbook(path)

    def play(self, place: Place, play: Any) -> None:
        self.add_keys(play.get("vars"))
        for choices in as_list(play.get("vars_files")):
            for name in as_list(choices):
                self.add_vars_file(place, name)
        super().play(place, play)

    def add_vars_file(self, place: Place, name: Any) -> None:
        if not is_template(name):
            self.add_files([os.path.join(os.path.dirname(place.file), below, name) for below in ("", "vars")])

    def roles(self, place: Place, entries: Any, scope: Scope) -> None:
        for entry in as_list(entries):
            if isinstance(entry, dict):
                self.add_keys(entry.get("vars"))
                self.add(*(key for key in entry if key not in RoleInclude.fattributes))  # parameters of the role
        super().roles(place, entries, scope)

    def role_files(self, folder: str, scope: Scope) -> None:
        self.add_files([*files(folder, "vars/**/*", *ENDINGS), os.path.join(folder, "vars", "main")])
        super().role_files(folder, scope)

    def block(self, place: Place, item: Any, scope: Scope) -> None:
        self.add_keys(item.get("vars"))
        super().block(place, item, scope)

    def task(self, place: Place, item: Any, scope: Scope) -> None:
        self.add_keys(item.get("vars"))
        self.add(item.get("register"))
        with contextlib.suppress(AnsibleParserError):
            action, arguments, _ = ModuleArgsParser(item).parse(skip_action_validation=True)
            self.add_set_by(place, str(action).rpartition(".")[2], arguments)
        super().task(place, item, scope)

    def add_set_by(self, place: Place, module: str, arguments: dict[str, Any]) -> None:
        if module == "set_fact":
            self.add(*(arguments.keys() - {"cacheable", "_raw_params", "_variable_params"}))
        elif module == "include_vars" and "name" in arguments:
            self.add(arguments["name"])
        elif module == "include_vars":
            self.add_vars_file(place, arguments.get("file") or arguments.get("_raw_params"))
