"""Finds what is wrong with roles and playbooks without running them.

ansible-playbook --syntax-check stops at the first problem and skips dynamic
includes. So this walks the files itself, and has Ansible load one task at a time.
"""

from __future__ import annotations

import contextlib
import glob
import importlib
import json
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ansible import constants as C
from ansible.errors import AnsibleError, AnsibleParserError
from ansible.parsing.mod_args import ModuleArgsParser
from ansible.playbook.block import Block
from ansible.playbook.handler import Handler
from ansible.playbook.play import Play
from ansible.playbook.task import Task
from ansible.plugins import loader
from ansible.utils.collection_loader import AnsibleCollectionConfig
from ansible.utils.path import unfrackpath

from playloop import dated, documents, needs
from playloop.documents import first_sentence, line_of
from playloop.installed import collection_dir

INCLUDES = {"include_tasks", "import_tasks"}
ROLE_INCLUDES = {"include_role", "import_role"}
CONDITIONS = ("when", "failed_when", "changed_when", "until")
KEYWORDS = {*Handler.fattributes, "local_action"}


class Place(NamedTuple):
    file: str
    line: int = 1

    def of(self, node: Any) -> Place:
        """Returns the place of a value that lies within this one."""
        return Place(self.file, line_of(node) or self.line)


class Scope(NamedTuple):
    """What a task inherits from all that leads to it."""

    collections: tuple[str, ...] = ()
    handlers: bool = False

    def within(self, item: Any) -> Scope:
        return self._replace(collections=(*map(str, as_list(item.get("collections"))), *self.collections))

    def search(self) -> list[str] | None:
        return [*self.collections, "ansible.legacy"] if self.collections else None


def main(request: dict[str, Any]) -> None:
    loader.init_plugin_loader()
    checker = Checker(request["warm"])
    for target in request["targets"]:
        checker.target(target["playbook"], target["role"], target["rolesPath"].split(os.pathsep))
    report = {"problems": checker.problems, "warnings": checker.warnings, "slow": checker.slow}
    print("\n" + json.dumps({name: listed(findings) for name, findings in report.items()}))


def listed(findings: set[tuple[Place, str]]) -> list[dict[str, Any]]:
    return [{**place._asdict(), "message": message} for place, message in sorted(findings)]


def is_template(name: Any) -> bool:
    return not isinstance(name, str) or "{{" in name or "{%" in name


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def only_module(task: Any) -> str | None:
    """Returns the module that a task names, unless it names none or several."""
    names = [key for key in task if key not in KEYWORDS and not key.startswith("with_")]
    for value in (task[key] for key in ("action", "local_action") if key in task):
        words = value.get("module") if isinstance(value, dict) else value
        names += words.split()[:1] if isinstance(words, str) else []
    return names[0] if len(names) == 1 else None


class Checker:
    def __init__(self, warm: bool) -> None:
        # The warm engine's rules use private names, which an Ansible that it does not know may lack.
        self.rules: Any = importlib.import_module("playloop.slow") if warm else None
        self.problems: set[tuple[Place, str]] = set()
        self.warnings: set[tuple[Place, str]] = set()
        self.slow: set[tuple[Place, str]] = set()
        self.roles_path: list[str] = []
        self.seen: set[str] = set()
        self.postponed: list[tuple[Place, Callable[[], None]]] = []
        self.tasks_with_own_delimiters = ""

    def target(self, playbook: str, role: str, roles_path: list[str]) -> None:
        self.roles_path, self.postponed = roles_path, []
        if playbook:
            AnsibleCollectionConfig.playbook_paths = [os.path.dirname(playbook)]
            self.playbook(playbook)
        else:
            self.role(Place("", 0), role, Scope())
        for place, judge in self.postponed:
            with self.reporting(place):
                judge()

    def later(self, judge: Callable[..., None], place: Place, *arguments: Any) -> None:
        """Waits for the end of the walk, since a role may use the plugins of one that comes after it."""
        self.postponed.append((place, lambda: judge(place, *arguments)))

    @contextlib.contextmanager
    def reporting(self, place: Place) -> Iterator[None]:
        """Turns an exception into a problem at a place, so that the walk goes on."""
        try:
            yield
        except (AnsibleError, OSError, SyntaxError) as error:
            self.problems.add((place, first_sentence(error)))
        except Exception as error:
            cause = f"{type(error).__name__}: {first_sentence(error)}"
            self.problems.add((place, f"check cannot read this ({cause}): if it runs, report a bug in Playloop"))

    def note_slow_keywords(self, place: Place, item: Any) -> None:
        if self.rules and isinstance(item, dict):
            self.slow.update((place, reason) for reason in self.rules.of_keywords(item))

    def add_plugins(self, place: Place, folder: str) -> None:
        before = set(self.rules.of_plugin_folders()) if self.rules else set()
        loader.add_all_plugin_dirs(folder)
        if self.rules:
            self.slow.update((place, reason) for reason in set(self.rules.of_plugin_folders()) - before)

    def load(self, path: str, shape: type, what: str | None) -> Any:
        """Returns a file's content, or an empty shape if it is wrong or was read before.

        With no `what`, nothing is known to load the file, so another shape is no problem.
        """
        if path in self.seen:
            return shape()
        try:
            content = documents.read(path) or shape()
        except documents.Unreadable as error:
            self.problems.add((Place(path, error.line), str(error)))
            return shape()
        if isinstance(content, shape):
            self.seen.add(path)
            return content
        if what:
            self.problems.add((Place(path), f"the file must hold {what}"))
        return shape()

    def playbook(self, path: str) -> None:
        base = os.path.dirname(path)
        self.add_plugins(Place(path), base)
        self.roles_path = [os.path.join(base, "roles"), *self.roles_path, base]
        for place, play in self.mappings(Place(path), self.load(path, list, "a list of plays")):
            with self.reporting(place):
                self.play(place, play)

    def play(self, place: Place, play: Any) -> None:
        base = os.path.dirname(place.file)
        if imported := next((play[key] for key in play if str(key).endswith("import_playbook")), None):
            if not is_template(imported) and os.path.isfile(other := os.path.join(base, imported)):
                self.playbook(os.path.normpath(other))
            elif not is_template(imported) and imported.endswith((".yml", ".yaml", ".json")):
                self.problems.add((place, f"the playbook {imported} is missing"))
            return
        if "include" in play:
            self.problems.add((place, f"include was removed: write import_playbook; {dated.ADVICE}"))
            return
        for key in set(play) - set(Play.fattributes) - {"user", "async"}:
            self.problems.add((place, f"'{key}' is not a keyword of a play"))
        if "hosts" not in play:
            self.problems.add((place, "the play has no 'hosts'"))
        self.note_slow_keywords(place, play)
        scope = Scope().within(play)
        self.roles(place, play.get("roles"), scope)
        for section in ("pre_tasks", "tasks", "post_tasks", "handlers"):
            self.section(place, play.get(section), scope._replace(handlers=section == "handlers"))

    def roles(self, place: Place, entries: Any, scope: Scope) -> None:
        for entry in entries if isinstance(entries, list) else ():
            self.note_slow_keywords(place.of(entry), entry)
            if isinstance(entry, dict):
                self.role(place.of(entry), entry.get("role") or entry.get("name"), scope.within(entry))
            else:
                self.role(place.of(entry), entry, scope)

    def role(self, place: Place, name: Any, scope: Scope) -> None:
        if is_template(name):
            return
        found = next(((d, c) for d, c in self.role_candidates(name, scope) if os.path.isdir(d)), None)
        if not found:
            self.problems.add((place, f"the role {name} is missing: add it, or correct the name"))
            return
        folder = os.path.normpath(found[0])
        if folder not in self.seen:
            self.seen.add(folder)
            with self.reporting(Place(folder)):
                self.role_files(folder, scope.within({"collections": found[1]}))

    def role_files(self, folder: str, scope: Scope) -> None:
        self.add_plugins(Place(os.path.join(folder, "tasks", "main.yml")), folder)
        self.roles_path = [*self.roles_path, os.path.dirname(folder)]
        for path in main_file(folder, "meta"):
            meta = self.load(path, dict, "a mapping")
            scope = scope.within(meta)
            self.roles(Place(path), meta.get("dependencies"), scope)
        for path in main_file(folder, "defaults") + main_file(folder, "vars"):
            self.note_templates(Place(path), self.load(path, dict, "a mapping of variables"))
        for path in files(folder, "defaults/**/*", ".yml", ".yaml"):
            self.note_templates(Place(path), self.load(path, dict, None))
        for section in ("tasks", "handlers"):
            inner = scope._replace(handlers=section == "handlers")
            for path in main_file(folder, section):
                self.section(Place(path), self.load(path, list, "a list of tasks"), inner)
            for path in files(folder, f"{section}/**/*", ".yml", ".yaml"):  # an include's name may be a template
                self.section(Place(path), self.load(path, list, None), inner)
        for path in files(folder, "templates/**/*", ".j2"):
            self.later(self.template_file, Place(path))

    def role_candidates(self, name: str, scope: Scope) -> Iterator[tuple[str, str | None]]:
        collection, _, role = name.rpartition(".")
        for each in [collection] if collection.count(".") == 1 else scope.collections:
            if folder := collection_dir(each):
                yield os.path.join(folder, "roles", role), each
        for root in self.roles_path:
            yield os.path.join(root, name), None
        yield unfrackpath(name), None

    def mappings(self, place: Place, items: Any) -> Iterator[tuple[Place, Any]]:
        for item in as_list(items):
            if isinstance(item, dict) and item is not items:
                yield place.of(item), item
            else:
                self.problems.add((place.of(item), "expected a list item that begins with '- name:' or a module"))

    def section(self, place: Place, items: Any, scope: Scope) -> None:
        if isinstance(items, list):  # Ansible passes over an empty item here, though not in a block
            items = [item for item in items if item is not None]
        self.tasks(place, items, scope)

    def tasks(self, outer: Place, items: Any, scope: Scope) -> None:
        for place, item in self.mappings(outer, items):
            with self.reporting(place):
                self.note_slow_keywords(place, item)
                (self.block if Block.is_block(item) else self.task)(place, item, scope.within(item))

    def block(self, place: Place, item: Any, scope: Scope) -> None:
        for key in set(item) - set(Block.fattributes):
            self.problems.add((place, f"'{key}' is not a keyword of a block"))
        for section in ("block", "rescue", "always"):
            self.tasks(place, item.get(section), scope)

    def task(self, place: Place, item: Any, scope: Scope) -> None:
        if odd := [key for key in item if not isinstance(key, str)]:
            self.problems.add((place, f"{odd[0]} is not a keyword of a task: see whether it is indented too little"))
            return
        self.note_templates(place, item)
        if "_start_string" in str(item):
            self.tasks_with_own_delimiters += str(item)
        for key in CONDITIONS:
            for condition in as_list(item.get(key)):
                if condition and not is_template(condition):
                    self.later(self.jinja, place, f"{{{{ {condition} }}}}", f"{key}: ")
        parser = ModuleArgsParser(item, collection_list=scope.search())
        try:
            action, arguments, _ = parser.parse(skip_action_validation=True)
        except AnsibleParserError as error:
            self.later(self.refused, place, item, error, scope)
            return
        if is_template(action):
            return
        short = action.rpartition(".")[2]
        if short in ROLE_INCLUDES:
            self.role(place, arguments.get("name") or arguments.get("role"), scope)
        elif short in INCLUDES:
            self.include(place, arguments.get("file") or arguments.get("_raw_params"), scope)
        else:
            self.warnings.update((place, warning) for warning in dated.of_arguments(action, arguments))
            self.later(self.module, place, item, action, scope)

    def refused(self, place: Place, item: Any, error: AnsibleError, scope: Scope) -> None:
        """The parser judges a module's arguments without asking whether there is such a module."""
        name = only_module(item)
        problems = [] if is_template(name) else list(needs.of_module(str(name), scope.search()))
        self.problems.update((place, problem) for problem in problems or [first_sentence(error)])

    def module(self, place: Place, item: Any, action: str, scope: Scope) -> None:
        search = scope.search()
        if problems := list(needs.of_module(action, search)):
            self.problems.update((place, problem) for problem in problems)
        elif action not in C._ACTION_META:
            (Handler if scope.handlers else Task).load({**item, "collections": search or []}, loader=documents.FILES)
            if self.rules:
                self.slow.update((place, reason) for reason in self.rules.of_module(action, search))

    def include(self, place: Place, name: Any, scope: Scope) -> None:
        if is_template(name):
            return
        folder = os.path.dirname(place.file)
        roots = [folder, re.sub(r"/(tasks|handlers)(/.*)?$", "", folder), *self.roles_path, os.getcwd()]
        paths = (os.path.join(root, below, name) for root in roots for below in ("", "tasks", "handlers"))
        if path := next(filter(os.path.isfile, (unfrackpath(each, follow=False) for each in paths)), None):
            self.section(Place(path), self.load(path, list, "a list of tasks"), scope)
        else:
            self.problems.add((place, f"the file of tasks {name} is missing"))

    def note_templates(self, outer: Place, node: Any) -> None:
        place = outer.of(node)
        if isinstance(node, str) and is_template(node) and documents.is_evaluated(node):
            self.later(self.jinja, place, node)
        for inner in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
            self.note_templates(place, inner)

    def jinja(self, place: Place, source: str, prefix: str = "") -> None:
        self.problems.update((place, prefix + problem) for _, problem in needs.of_template(source))

    def template_file(self, place: Place) -> None:
        if os.path.basename(place.file) not in self.tasks_with_own_delimiters:
            with open(place.file, encoding="utf-8", errors="replace") as file:
                self.problems.update((Place(place.file, line), text) for line, text in needs.of_template(file.read()))


def main_file(role: str, section: str) -> list[str]:
    """Returns the one that Ansible takes, if there is any."""
    return files(role, f"{section}/main", ".yml", ".yaml", ".json", "")[:1]


def files(folder: str, pattern: str, *endings: str) -> list[str]:
    found = (sorted(glob.glob(f"{glob.escape(folder)}/{pattern}{ending}", recursive=True)) for ending in endings)
    return [path for some in found for path in some if os.path.isfile(path)]
