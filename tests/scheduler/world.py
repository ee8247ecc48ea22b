"""All that surrounds a run: lanes, a coordinator, a user and their mishaps, on one thread.

The subclasses do each of these things with a backend's own code. Every event that results goes
to a `Judge`, and every commit is read back from the store.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from copy import copy
from functools import partial
from itertools import count
from random import Random
from typing import ClassVar, Self

import pytest

from dagexec.engine import lock_grants
from dagexec.engine.batching import BatchSizer
from dagexec.engine.observer import Hooks, Observer
from dagexec.model import events
from dagexec.model.events import Outcome, TaskError
from dagexec.model.graph import Graph
from dagexec.records.codec import JournalEntry, RunInfo
from dagexec.records.reader import RunReader, StoredState
from dagexec.records.report import Report
from dagexec.records.store import Store
from dagexec.scheduler.ancestry import is_ancestor
from dagexec.scheduler.assignments import ALONE, LOCKED, Assignment
from dagexec.scheduler.scheduler import Scheduler
from dagexec.scheduler.state import RunState, initial_state
from dagexec.service.retries import RetryRequest
from tests.scheduler import limits, sizes
from tests.scheduler.control_flow import varied, with_control_flow
from tests.scheduler.judge import Judge
from tests.scheduler.relations import certain_ancestors, sub_workflows_around
from tests.scheduler.snapshots import assert_same
from tests.scheduler.workflows import Result, random_graph, random_success, sometimes

SLOTS = 4
ERROR = TaskError("exception", "it broke")
TIMEOUT = TaskError("timeout", "it took too long")


class World(ABC):
    STEPS: ClassVar[dict[str, int]]
    """The methods that may be called at any moment, and how often each is."""

    def __init__(
        self, store: Store, graph: Graph, random: Random, patch: pytest.MonkeyPatch
    ) -> None:
        self.store, self.graph, self.random, self.patch = store, graph, random, patch
        self.run = f"{random.getrandbits(64):x}"
        self.fetch = partial(store.values, self.run)
        has_handler = random.random() < 0.15 and graph.settings.on_failure == "continue"
        self.info = RunInfo(
            self.run, "flow", "ada", graph.settings.mode, 1.0, has_error_handler=has_handler
        )
        self.error_answers = ["continue", "continue", "fail_fast"]
        self.durations = {it.id: random.random() for it in graph.tasks if random.random() < 0.1}
        self.attempt: Callable[[Assignment], tuple[Result, events.Ending]] = (
            self._attempt_with_control_flow if graph.settings.pools else self._random_attempt
        )
        self.held: dict[str, list[Assignment]] = {}
        """The assignments of each lane that has any."""
        self.events = 0
        self.chained: list[int] = []
        """The size of each step that a lane claimed by itself."""
        self.has_control_flow = bool(graph.settings.pools)
        patch.setattr(lock_grants, "_DEADLOCK_SECONDS", 0.0)
        self._values: dict[str, bytes] = {}
        self._quick_kinds: set[bytes] = set()
        self._lane_names = (f"lane{number}" for number in count())
        self._reader: RunReader | None = None
        state = initial_state(graph, lambda keys: [self._values[it] for it in keys], self.durations)
        scheduler = Scheduler(state, self.run, chords=store.is_fleet, has_error_handler=has_handler)
        self.judge = Judge(scheduler, graph.tasks)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def begin(self) -> None:
        """Store the run, and give it a coordinator."""

    @abstractmethod
    def new_events(self) -> Iterable[JournalEntry]: ...

    @abstractmethod
    def work(self) -> bool:
        """Do one round of everything that goes well. Returns whether there was anything to do."""

    @abstractmethod
    def tick(self) -> None:
        """Let time pass, up to when the coordinator next wants to know."""

    @abstractmethod
    def retry(self) -> None:
        """`retry RUN`, after killing the run's coordinator if it has one."""

    @abstractmethod
    def post(self, answer: events.Answered) -> None: ...

    @property
    @abstractmethod
    def has_ended(self) -> bool: ...

    @abstractmethod
    def close(self) -> None: ...

    def finish(self) -> None:
        """With no more mishaps, the run must end."""
        for _ in range(2000):
            if self.has_ended:
                assert self.judge.state.ending, "the run ended too soon"
                assert not self.held, "the run ended before its tasks"
                return
            if self.work():
                continue
            state = self.judge.state
            if any(state.having("awaiting")) and self.random.random() < 0.7:
                self.answer()
            else:
                assert any(state.having("delayed", "throttled", "awaiting")), "the run hangs"
                self.tick()
        raise AssertionError("the run goes on for ever")

    def answer(self) -> None:
        """Somebody answers an approval, perhaps one that no longer waits."""
        state, random = self.judge.state, self.random
        asked = [it for it in state.nodes if it.task.spec.approval and it.attempts]
        if asked := sometimes(random, 0.2, asked, otherwise=list(state.having("awaiting"))):
            node = random.choice(asked)
            attempt = node.attempts - (random.random() < 0.2)
            self.post(events.Answered(node.index, attempt, random.random() < 0.75, "ada"))

    def check_requests(self, state: RunState) -> None:
        """The store has the lock requests that the scheduler counts on, and no others."""
        if not (state.withdrawing or state.lacks_locks):
            requests = self.store.locks.changes(None).requests.values()
            stored = {it.task for it in requests if it.run == self.run} - {events.WHOLE_RUN}
            assert stored == limits.expected_requests(state), "a lock request was left or lost"

    def follow(self) -> None:
        """Have the judge see what has happened."""
        before, state = self.events, self.judge.state
        for at, event in self.new_events():
            if isinstance(event, events.Chained):
                self.chained.append(len(event.claim.tasks))
                assert not self.judge.is_halt_in_force, "a chain went on after a halt"
                if not state.halt:  # It must come to the same as being offered, and then claimed.
                    self.judge.take(at, event.report)
                    event = event.claim
            if isinstance(event, events.Claimed):
                assert event.tasks == [each.task for each in self.held[event.lane]]
                for assignment in self.held[event.lane]:
                    self.judge.check_start(assignment, self.fetch)
            self.judge.take(at, event)
            self.events += 1
        held = {lane: sorted(it.task for it in own) for lane, own in self.held.items()}
        assert held == {it: sorted(n.index for n in state.running_on(it)) for it in state.claims}
        if self.events > before:
            self.judge.check()

    def check_commit(self, state: RunState, *, is_up_to_date: bool) -> None:
        """Read the run back: afresh, or as a reader that has been following it."""
        if self._reader is None or self.random.random() < 0.3:
            self._reader = RunReader(self.store, self.run)
        stored, everything = self._reader.refresh(), range(state.size)
        # Looking at more of a state that was loaded would keep it from loading pages late.
        loaded = list(state.nodes) if isinstance(state, StoredState) else everything
        assert_same(stored, state, loaded, "what was stored is not what is in memory")
        if state.halt and state.retries == self.judge.state.retries:
            self.judge.is_halt_in_force = True
        if is_up_to_date:
            why = "the same events gave another state"
            assert_same(stored, self.judge.state, everything, why, is_written=False)
        if state.ending:
            self._check_lookups(stored)

    def _check_lookups(self, state: RunState) -> None:
        live = list(state.in_order())
        assert [state.lookup(it.task.id).index for it in live] == [it.index for it in live]
        declared = [it for it in live if it.member_of is None]
        for node in [it for it in live if it.claim][-3:]:
            found = sorted(it.task.id for it in declared if is_ancestor(state, it, node))
            assert found == certain_ancestors(state, node), f"the ancestors of {node.task.id}"

    def observer(self) -> Observer:
        if not self.info.has_error_handler:
            return Observer(self.run, Hooks())
        return Observer(self.run, Hooks(on_error=lambda *_: self.random.choice(self.error_answers)))

    def stop_request(self) -> events.StopRequested:
        """A cancel, or the timeout that a stall brings."""
        halt = sometimes(self.random, 0.3, "timed_out", otherwise="cancelled")
        return events.StopRequested(halt, halt == "cancelled" and self.random.random() < 0.3)

    def plan_retry(self, state: RunState) -> events.Reopened:
        names = [node.task.id for node in state.in_order()]
        start_from = sometimes(self.random, 0.4, *names, otherwise=())
        return RetryRequest(start_from, True, sometimes(self.random, 0.2, 1, 3)).plan(state)

    def sizer(self) -> BatchSizer:
        sizer = BatchSizer()
        if most := sometimes(self.random, 0.5, 2, 12):
            sizer.most, sizer.least, sizer.quick_kinds = most, most // 4, self._quick_kinds
        return sizer

    def hold(self, lane: str, assignments: list[Assignment]) -> None:
        """Note all that a lane has now."""
        kinds = {each.kind for each in assignments}
        assert len(assignments) < 2 or not kinds & {ALONE, LOCKED}, "it was to run alone"
        self._quick_kinds |= kinds - {ALONE, LOCKED}
        self.held.pop(lane, None)
        if assignments:
            self.held[lane] = assignments

    def perform(self, lane: str, stop_level: int, now: float) -> tuple[Report, list[Assignment]]:
        """End some of a lane's attempts and give some back. Returns those that it keeps too."""
        assignments, random, report = self.held[lane], self.random, Report()
        size = len(assignments)
        ended = sometimes(random, 0.5 if size > 1 else 0.1, *range(size), otherwise=size)
        kept = ended + (random.randint(0, size - ended) if size > 1 else 0)
        for assignment in assignments[:ended]:
            report.add(self._outcome(assignment, stop_level, now), assignment)
        report.returned = [each.task for each in assignments[kept:]]
        self._values |= report.values
        return report, assignments[ended:kept]

    def _outcome(self, assignment: Assignment, stop_level: int, now: float) -> Outcome:
        outcome = Outcome(assignment.task, assignment.attempt, now, now)
        if stop_level > assignment.cleanup and sometimes(self.random, 0.7, True):
            outcome.ending = "stopped"
            return outcome
        result, outcome.ending = self.attempt(assignment)
        self.judge.results[assignment.id] = result
        if result.ok:
            outcome.value, outcome.spawned = result.value, list(map(copy, result.spawned)) or None
        else:
            self._describe(outcome, polls=bool(assignment.spec.poll))
        return outcome

    def _describe(self, outcome: Outcome, *, polls: bool) -> None:
        if outcome.ending == "later":
            asks = not polls or self.random.random() < 0.2
            outcome.delay = self.random.choice([0.0, 0.5, 2.0]) if asks else None
        elif outcome.ending != "skipped":
            outcome.error = (
                TIMEOUT if self.has_control_flow and self.random.random() < 0.3 else ERROR
            )

    def _attempt_with_control_flow(self, assignment: Assignment) -> tuple[Result, events.Ending]:
        random = self.random
        if sometimes(random, 0.6 if assignment.spec.poll else 0.07, True):
            return Result(False), "later"
        if sometimes(random, 0.07, True):
            return Result(False, skips=True), "skipped"
        result, ending = self._random_attempt(assignment)
        if not result.ok and random.random() < 0.4:  # Or few runs would get far.
            result, ending = self._random_attempt(assignment)
        spawned = tuple(varied(random, list(result.spawned), 1))
        return result._replace(spawned=spawned, is_mapping=random.random() < 0.2), ending

    def _random_attempt(self, assignment: Assignment) -> tuple[Result, events.Ending]:
        ending = sometimes(self.random, 0.25, "done", "done", "done", "final", "lost", "unable")
        if ending:
            return Result(False), ending
        state = self.judge.state
        node = state.nodes[assignment.task]
        bodies = [it.sub_workflow for it in sub_workflows_around(state, node)]
        hidden = {task.id for body in bodies for task in body.tasks}
        ancestors = [it for it in certain_ancestors(state, node) if it not in hidden]
        return random_success(self.random, assignment.id, ancestors), "done"


def live_through(
    kind: type[World], store: Store, seed: int, *, control_flow: bool = False, make=random_graph
) -> World:
    """A random run with random mishaps, and then a retry of it."""
    random = Random(seed)
    with pytest.MonkeyPatch.context() as patch:
        sizes.shrink(patch, random)
        graph, steps = make(random), kind.STEPS
        if control_flow:
            graph, steps = with_control_flow(random, graph), steps | {"answer": 3}
        with kind(store, graph, random, patch) as world:
            try:
                for start in (world.begin, world.retry):
                    start()
                    for step in random.choices(
                        list(steps), steps.values(), k=random.randint(0, 30)
                    ):
                        getattr(world, step)()
                    world.finish()
            except Exception as error:
                error.add_note(f"seed {seed}")
                raise
    return world
