"""From a builder to a checked graph that suits the place where it is to run."""

import logging
import time
from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from dagexec import settings
from dagexec.authoring.builder import GraphBuilder
from dagexec.backends.machine import capacity_of
from dagexec.errors import Fault, UsageError
from dagexec.model import planning
from dagexec.model.code import RunCode
from dagexec.model.containers import copied
from dagexec.model.graph import Graph, gc_paused
from dagexec.model.nesting import first_users
from dagexec.model.resources import GPU
from dagexec.model.specs import all_specs
from dagexec.runtime.celery_tasks import share_current_app
from dagexec.runtime.checks import function_faults, travel_faults
from dagexec.runtime.functions import name_of
from dagexec.runtime.import_path import make_importable
from dagexec.runtime.serialization import serialize_params, serialize_tasks, snapshot


class Choices(Struct, frozen=True):
    """What the caller chose for one run of a workflow."""

    params: Mapping[str, Any] | None = None
    only: Collection[str] | None = None
    overrides: Mapping[str, Any] | None = None
    """Top-level keys that replace the workflow's own."""
    no_cache: bool = False
    ship: bool | None = None
    """Whether to send the code to a fleet, whatever the workflow says."""

    @classmethod
    def typed(
        cls,
        pairs: list[str] | None,
        only: list[str] | None,
        no_cache: bool = False,
        ship: bool | None = None,
        **overrides: object,
    ) -> Self:
        """Read the options of a command or a request, where None is one that was not given."""
        params = {}
        for pair in pairs or ():
            name, equals, params[name] = pair.partition("=")
            if not equals:
                raise UsageError(f"a param is given as NAME=VALUE, and {name!r} has no '='")
        given = {key: value for key, value in overrides.items() if value is not None}
        return cls(params, only or None, given, no_cache, ship)

    def with_priority(self, priority: int | None) -> Self:
        """Replace the workflow's priority, if one is given."""
        given = {**(self.overrides or {}), "priority": priority}
        return self if priority is None else replace(self, overrides=given)

    def for_threads(self, builder: GraphBuilder) -> Graph:
        """Prepare a graph to run in this process."""
        graph = self._checked(builder, runs_here=True, on_threads=True)
        graph.tasks = snapshot(graph.tasks)
        share_current_app()
        if builder.folder or graph.settings.params:
            folder = builder.folder and str(builder.folder)
            graph.settings = replace(
                graph.settings, params=copied(graph.settings.params), folder=folder
            )
        return graph

    def for_this_machine(self, builder: GraphBuilder) -> Graph:
        """Prepare a graph to be recorded, and run in this machine's processes."""
        graph = self._serialized(builder, self._checked(builder, runs_here=True))
        note_ignored_queues(graph)
        folder = str(builder.folder or Path.cwd())
        if folder.encode(errors="ignore").decode() != folder:
            raise UsageError(f"the name of the folder {folder!r} is not UTF-8; rename it")
        graph.settings = replace(graph.settings, folder=folder)
        return graph

    def for_fleet(
        self, builder: GraphBuilder, *, imports: bool = True, params_required: bool = True
    ) -> Graph:
        """Prepare a graph for workers, which are left to find what cannot be imported here.

        Without `imports`, the workflow is someone else's, and no file of this machine is read.
        """
        from dagexec.backends.process.fingerprints import packages_of
        from dagexec.service import code

        if imports:
            graph = self._checked(builder, runs_here=False, params_required=params_required)
            graph = self._serialized(builder, graph)
            ship = self.ship is not False and (graph.settings.ship or bool(self.ship))
            graph.code = code.describe(graph.tasks, builder.folder, ship)
            return graph
        graph = builder.compile(self.params, self.overrides, params_required=params_required)
        graph = self._narrowed(graph)
        if graph.settings.ship:
            message = "the server has none of your files; use `dagexec submit`, or leave this out"
            builder.refuse([Fault(message, ("ship",))])
        graph.code = RunCode(packages=packages_of({spec.call for spec in all_specs(graph.tasks)}))
        return self._serialized(builder, graph)

    def for_registry(self, builder: GraphBuilder) -> Graph:
        """Prepare a graph for workers, whose required params are left for each start to give."""
        own = builder.settings
        if not (own.schedule and own.schedule.param in own.params):
            return self.for_fleet(builder, params_required=False)
        from dagexec.model.timetable import time_as_params

        # It is checked with a time in the schedule's param, which each function must accept.
        sample, given = time_as_params(own, own.schedule, int(time.time())), self.params or {}
        if sample.keys() & given.keys():
            raise UsageError(f"the param {own.schedule.param!r} is set to each scheduled time")
        graph = replace(self, params={**given, **sample}).for_fleet(builder, params_required=False)
        defaults = serialize_params(own, []).params
        params = graph.settings.params | {name: defaults.get(name) for name in sample}
        graph.settings = replace(graph.settings, params=params)
        return graph

    def for_inspection(self, builder: GraphBuilder, unimportable: list[Fault]) -> Graph:
        """Prepare a graph for `check` and `plan`: params may be missing, and so may modules."""

        def check(graph: Graph) -> list[Fault]:
            missing: list[Fault] = []
            faults = function_faults(graph, missing, unimportable)
            return [*faults, *travel_faults(graph), *missing]

        make_importable(builder.folder)
        graph = builder.compile(self.params, self.overrides, check=check, params_required=False)
        graph = self._narrowed(graph)
        if graph.settings.ship and builder.folder:
            from dagexec.service import code

            users = [task for _, task in first_users(graph.tasks) if task.spec.call]
            named = [task for task in serialize_tasks(users, []) if not callable(task.spec.call)]
            try:
                graph.code = code.describe(named, builder.folder, graph.settings.ship)
            except UsageError as error:
                builder.refuse([Fault(str(error), ("ship",))])
        return graph

    def _checked(
        self,
        builder: GraphBuilder,
        *,
        runs_here: bool,
        on_threads: bool = False,
        params_required: bool = True,
    ) -> Graph:
        def check(graph: Graph) -> list[Fault]:
            not_found: list[Fault] = []
            faults = function_faults(graph, not_found, not_found)
            faults += _needing_a_process(graph) if on_threads else travel_faults(graph)
            return faults + not_found if runs_here else faults

        if runs_here and (declared := settings.resources()):
            capacity_of(declared)  # So that a mistake in it starts no run.
        make_importable(builder.folder)
        return self._narrowed(
            builder.compile(
                self.params, self.overrides, check=check, params_required=params_required
            )
        )

    def _narrowed(self, graph: Graph) -> Graph:
        if self.no_cache:
            graph.settings = replace(graph.settings, no_cache=True)
        wanted = [self.only] if isinstance(self.only, str) else self.only
        return graph if wanted is None else planning.only(graph, list(wanted))

    @staticmethod
    def _serialized(builder: GraphBuilder, graph: Graph) -> Graph:
        faults: list[Fault] = []
        with gc_paused():
            graph.tasks = serialize_tasks(graph.tasks, faults)
        graph.settings = serialize_params(graph.settings, faults)
        builder.refuse(faults)
        return graph


def note_ignored_queues(graph: Graph) -> None:
    """Say, once for each workflow, that its queues mean nothing without a broker."""
    if any(spec.queue != "default" for spec in all_specs(graph.tasks)):
        _warn_once(
            f"{graph.settings.name}: with no broker, 'queue' is ignored and every task runs here"
        )


@lru_cache(maxsize=1024)
def _warn_once(message: str) -> None:
    logging.getLogger("dagexec").warning("%s", message)


def _needing_a_process(graph: Graph) -> list[Fault]:
    """Find functions that have `env`, `cwd` or a GPU, which a thread cannot, and no module."""
    faults = []
    for path, task in first_users(graph.tasks):
        reason = (
            "env or cwd"
            if task.spec.env or task.spec.cwd
            else task.spec.resources.get(GPU) and "a GPU"
        )
        if reason and callable(task.spec.call):
            try:
                name_of(task.spec.call)
            except ValueError as error:
                message = f"with {reason} it needs a process of its own, but {error}"
                faults.append(Fault(message, (*path, "call")))
    return faults
