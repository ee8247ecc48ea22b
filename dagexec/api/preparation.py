"""From a draft to a checked graph that suits the place where it is to run."""

import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from dagexec.attempt.checks import function_faults
from dagexec.attempt.functions import name_of
from dagexec.attempt.sealing import copied, seal, seal_params, snapshot
from dagexec.errors import Fault, UsageError
from dagexec.graph import planning
from dagexec.graph.draft import Draft
from dagexec.graph.graph import Graph, building


def make_importable(folder: Path | None) -> None:
    """Let a workflow import what is beside its file, and the package that the file is part of."""
    for place in () if folder is None else (folder, package_root(folder)):
        if str(place) not in sys.path:
            sys.path.insert(0, str(place))


def package_root(folder: Path) -> Path:
    """The nearest folder, from this one up, that is not a package."""
    is_package = folder.name.isidentifier() and (folder / "__init__.py").is_file()
    return package_root(folder.parent) if is_package else folder


class Choices(Struct, frozen=True):
    """What the caller chose for one run of a workflow."""

    params: Mapping[str, Any] | None = None
    only: Collection[str] | None = None
    overrides: Mapping[str, Any] | None = None
    """Top-level keys that replace the workflow's own."""

    @classmethod
    def typed(cls, pairs: list[str] | None, only: list[str] | None, **overrides: object) -> Self:
        """From the options of a command or a request, where None is one that was not given."""
        params = {}
        for pair in pairs or ():
            name, equals, params[name] = pair.partition("=")
            if not equals:
                raise UsageError(f"a param is given as NAME=VALUE, and {name!r} has no '='")
        given = {key: value for key, value in overrides.items() if value is not None}
        return cls(params, only or None, given)

    def for_threads(self, draft: Draft) -> Graph:
        graph = self._checked(draft, runs_here=True, on_threads=True)
        graph.tasks = snapshot(graph.tasks)
        if draft.folder or graph.settings.params:
            folder = draft.folder and str(draft.folder)
            graph.settings = replace(
                graph.settings, params=copied(graph.settings.params), folder=folder
            )
        return graph

    def for_this_machine(self, draft: Draft) -> Graph:
        graph = self._sealed(draft, self._checked(draft, runs_here=True))
        folder = str(draft.folder or Path.cwd())
        if folder.encode(errors="ignore").decode() != folder:
            raise UsageError(f"the name of the folder {folder!r} is not UTF-8; rename it")
        graph.settings = replace(graph.settings, folder=folder)
        return graph

    def for_fleet(self, draft: Draft, *, imports: bool = True) -> Graph:
        """Functions that cannot be imported here are left for the workers to find."""
        if imports:
            return self._sealed(draft, self._checked(draft, runs_here=False))
        return self._sealed(draft, self._narrowed(draft.compile(self.params, self.overrides)))

    def for_inspection(self, draft: Draft, unimportable: list[Fault]) -> Graph:
        """As `check` and `plan` see it: params may be missing, and so may modules."""

        def check(graph: Graph) -> list[Fault]:
            missing: list[Fault] = []
            return function_faults(graph, missing, unimportable) + missing

        make_importable(draft.folder)
        graph = draft.compile(self.params, self.overrides, check=check, params_required=False)
        return self._narrowed(graph)

    def _checked(self, draft: Draft, *, runs_here: bool, on_threads: bool = False) -> Graph:
        def check(graph: Graph) -> list[Fault]:
            not_found: list[Fault] = []
            faults = function_faults(graph, not_found, not_found)
            faults += _needing_a_process(draft) if on_threads else []
            return faults + not_found if runs_here else faults

        make_importable(draft.folder)
        return self._narrowed(draft.compile(self.params, self.overrides, check=check))

    def _narrowed(self, graph: Graph) -> Graph:
        wanted = [self.only] if isinstance(self.only, str) else self.only
        return graph if wanted is None else planning.only(graph, list(wanted))

    @staticmethod
    def _sealed(draft: Draft, graph: Graph) -> Graph:
        faults: list[Fault] = []
        with building():
            graph.tasks = seal(graph.tasks, faults)
        graph.settings = seal_params(graph.settings, faults)
        draft.refuse(faults)
        return graph


def _needing_a_process(draft: Draft) -> list[Fault]:
    """A thread cannot have its own `env` or `cwd`, so such a function must be importable."""
    faults = []
    for task in draft.first_users():
        if (task.recipe.env or task.recipe.cwd) and callable(task.recipe.call):
            try:
                name_of(task.recipe.call)
            except ValueError as error:
                message = f"with env or cwd it needs a process of its own, but {error}"
                faults.append(Fault(message, ("tasks", task.id, "call")))
    return faults
