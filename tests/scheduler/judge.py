"""What must be true of a run after every event, said as plainly and as slowly as can be."""

from collections import Counter
from functools import partial

from dagexec.model import events
from dagexec.scheduler.assignments import Assignment
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.phases import FINAL
from dagexec.scheduler.scheduler import Scheduler
from tests.scheduler import limits
from tests.scheduler.reference import Reference, position_in
from tests.scheduler.relations import (
    awaited,
    is_cleanup,
    is_conditional,
    lineage,
    named_needs,
    pipelined_source,
    source_fan_out,
    sub_workflows_around,
    undone_by,
    watched,
    work_of,
)
from tests.scheduler.snapshots import resolved
from tests.scheduler.workflows import Result

_CLOSE_THE_GATE = events.StopRequested | events.Tick | events.Lost | events.Deadlocked


class Judge:
    """Follows a run's events with a scheduler of its own, which is never stored or read back."""

    def __init__(self, scheduler: Scheduler, tasks: list) -> None:
        self.scheduler, self.state, self._tasks = scheduler, scheduler.state, tasks
        self.results: dict[str, Result] = {}
        """How each task's latest attempt went."""
        self.is_halt_in_force = False
        """The store knows of the halt. It does not at once if only the scheduler could tell."""
        self._step = self._retried = 0
        # For each id, the last step at which that happened to it.
        self._started: dict[str, int] = {}
        self._succeeded: dict[str, int] = {}
        self._settled: dict[str, int] = {}
        self._asked_for: dict[str, int] = {}
        self._outcomes: dict[int, str] = {}
        self._began: set[int] = set()
        self._undone: set[tuple[int, ...]] = set()
        """Each task that a cleanup reversed, and its sub-workflow if it has one."""
        self._deadlocked: set[int] = set()
        self._rates, self._waits = limits.Rates(), limits.Waits(self.state)
        self._items: dict[int, object] = {}
        self._work_started = False

    def take(self, at: float, event: events.Event) -> None:
        state = self.state
        self._step += 1
        names = event.start_from if isinstance(event, events.Reopened) else []
        self._asked_for |= dict.fromkeys(names, self._step)
        self._note_attempts(at, event)
        expected = self._waits.expect(at, event)
        skips = {it.index for it in state.nodes if it.skip_reason} - self._began
        retries, halt, was_released = state.retries, state.halt, state.released
        has_work = bool(names or halt or state.counts["failed"])
        self.scheduler.handle(at, event)
        commands = self.scheduler.take_commands()
        for node in commands.settled:
            assert state.retries > retries or node.index not in self._outcomes, "a second outcome"
            self._outcomes[node.index] = node.phase
            self._settled[node.task.id] = self._step
        if not (state.halt or halt):
            for index, phases in expected.items():
                assert state.nodes[index].phase in phases, "a wait or a retry ended wrongly"
        if state.retries > retries:
            self._note_retry(has_work, skips)
        elif state.halt and not halt:
            if state.settings.locks and not was_released and not state.fence:
                assert not state.unsettled, "a cleanup waits for the locks of a halted run"
            outcomes = event.outcomes if isinstance(event, events.Reported) else ()
            failed = [state.nodes[it.task].task.id for it in outcomes if it.error]
            self.is_halt_in_force = isinstance(event, _CLOSE_THE_GATE) or state.halt_cause in failed
        for node in commands.awaiting:
            self._note_question(at, node)

    def _note_attempts(self, at: float, event: events.Event) -> None:
        state, began = self.state, []
        if isinstance(event, events.Chained):
            self._note_attempts(at, event.report)
            self._note_attempts(at, event.claim)
            self._started |= {state.nodes[it].task.id: self._step for it in event.claim.tasks}
        elif isinstance(event, events.Claimed):
            for node in map(state.nodes.__getitem__, event.tasks):
                self._rates.note_start(at, node)
                self._waits.note_start(at, node)
        elif isinstance(event, events.Reported):
            with_work = [it for it in event.outcomes if it.ending not in ("unable", "skipped")]
            began = [state.nodes[it.task] for it in with_work]
            for outcome in event.outcomes:
                if outcome.ending in ("done", "skipped") and not outcome.error:
                    self._succeeded[state.nodes[outcome.task].task.id] = self._step
        elif isinstance(event, events.Lost | events.Restarted):
            lane = getattr(event, "lane", None)
            began = [node for node in state.running() if lane in (None, node.claim.lane)]
            self.results |= {node.task.id: Result(False) for node in began}
        elif isinstance(event, events.Deadlocked) and state.nodes[event.task].phase == "locking":
            self.results[state.nodes[event.task].task.id] = Result(False)
            self._deadlocked.add(event.task)
        for node in began:
            self._began.add(node.index)
            for cleanup in lineage(state, node):
                for undone in () if cleanup.is_item else undone_by(state, cleanup):
                    around = [it.index for it in sub_workflows_around(state, undone)[:1]]
                    self._undone.add((undone.index, *around))

    def _note_question(self, at: float, approval: Node) -> None:
        state = self.state
        assert all(it.settled for it in awaited(state, approval)), "asked before an ancestor ended"
        self._waits.note_question(at, approval)
        self._started[approval.task.id] = self._step
        self._work_started |= state.halt != "timed_out"

    def _note_retry(self, has_work: bool, skips: set[int]) -> None:
        state = self.state
        for undone in list(self._undone) if has_work else ():
            node, *around = map(state.nodes.__getitem__, undone)
            if any(map(self._is_kept, around)):
                continue  # A sub-workflow with nothing to redo is kept whole.
            assert not self._is_kept(node), "a retry kept what was undone"
            if node.index not in skips:
                self._asked_for[node.task.id] = self._step
            self._undone.remove(undone)
        self._outcomes = {node.index: node.phase for node in state.nodes if node.settled}
        self._began = {it for it in self._began if state.nodes[it].claim}
        self._deadlocked.clear()
        self._waits.forget_polls()
        self._retried = self._step
        self.is_halt_in_force, self._work_started = False, state.any_started

    def _is_kept(self, node: Node) -> bool:
        """A sub-workflow with nothing to run succeeds again in the very step of its retry."""
        return node.phase == "succeeded" and self._settled[node.task.id] < self._step

    def check_start(self, assignment: Assignment, fetch) -> None:
        state = self.state
        node = state.nodes[assignment.task]
        assert (node.phase, node.attempts + 1) == ("offered", assignment.attempt), "a stale offer"
        assert len(state.claims) < (state.concurrency or 99), "past the run's concurrency"
        assert all(it.settled for it in awaited(state, node)), "started before an ancestor ended"
        if state.settings.mode == "waves":
            earlier = [each for each in state.in_order() if each.wave < node.wave]
            assert all(each.settled for each in earlier), "crossed the wave barrier"
        assert assignment.cleanup == is_cleanup(state, node)
        if self.is_halt_in_force:
            assert assignment.cleanup, "an ordinary task started after a halt"
        when = node.task.spec.when
        if when in ("success", "no_failure") and not (state.halt or node.conditional):
            for parent in (state.nodes[index] for index in node.parents):
                is_excused = parent.task.spec.allow_failure is True or is_conditional(state, parent)
                if parent.skip_reason:
                    is_excused = when == "no_failure"
                assert parent.phase == "succeeded" or is_excused, "started below a failure"
        if since := self._succeeded.pop(assignment.id, None):
            assert self._has_changed(node, since), "a success was repeated"
        limits.check_locks_at_start(state, node, assignment)
        self._check_arguments(assignment, node, fetch)
        self._work_started |= state.halt != "timed_out"
        self._started[assignment.id] = self._step

    def _check_arguments(self, assignment: Assignment, node: Node, fetch) -> None:
        state = self.state
        refs = (assignment.args or {}) | (assignment.inputs or {})
        given = {name: resolved(ref, fetch) for name, ref in refs.items()}
        task = state.nodes[node.member_of].task if node.is_item else node.task
        expected = dict(task.args or {})
        for name, names in (task.inputs or {}).items():
            listed = [names] if isinstance(names, str) else names
            values = [state.value(state.source(node, it)) for it in listed]
            expected[name] = values[0] if isinstance(names, str) else values
        if node.is_item:
            fan_out = state.nodes[node.member_of]
            expected["item"] = node.item
            if source := source_fan_out(state, fan_out):
                pair = state.members(source)[node.index - fan_out.expansion.first]
                is_rollback = task.spec.when == "incomplete"
                original = self._items.get(pair.index, given["item"])
                expected["item"] = original if is_rollback else state.value(pair)
            self._items[node.index] = given["item"]
        assert given == {name: resolved(ref, state.fetch) for name, ref in expected.items()}

    def _has_changed(self, node: Node, since: int) -> bool:
        state = self.state
        related = lineage(state, node)
        for each in related:
            related += filter(None, [pipelined_source(state, each)])
        return (
            any(self._asked_for.get(it.task.id, 0) >= self._started[node.task.id] for it in related)
            or any(self._started.get(it.task.id, 0) >= since for it in related)
            or any(self._settled[it.task.id] >= since for it in awaited(state, node))
        )

    def check(self) -> None:
        state = self.state
        live = list(state.in_order())
        assert live == [state.lookup(node.task.id) for node in live]
        phases = Counter(node.phase for node in live)
        assert state.counts == {ending: phases[ending] for ending in FINAL}
        assert (state.total, state.unsettled) == (len(live), sum(not it.settled for it in live))
        outcomes = {node.index: node.phase for node in live if node.settled}
        assert outcomes == self._outcomes, "an outcome changed, or was never told"
        limits.check_lock_counts(state, live)
        for node in live:
            self._check_task(node)
        if state.ending:
            assert not state.unsettled
            self._check_end(live)

    def _check_task(self, node: Node) -> None:
        members = self.state.members(node)
        if node.settled:
            assert all(member.settled for member in members), "settled before its members"
            parents = [self.state.nodes[index] for index in node.parents]
            assert all(parent.settled for parent in parents), "settled before a prerequisite"
        if node.task.for_each is not None:
            limits.check_places(self.state, node)
        if node.phase == "failed":
            assert node.error is not None
        if node.phase == "skipped":
            assert node.error is None, "a skipped task has an error"

    def _check_end(self, live: list[Node]) -> None:
        state = self.state
        for node in live:
            if node.phase == "succeeded" and node.task.for_each is None and not node.sub_workflow:
                above = [self._started.get(it.task.id, 0) for it in awaited(state, node)]
                is_fresh = max(above, default=0) < self._started[node.task.id]
                assert is_fresh, "kept though an ancestor ran again"
        if state.halt is None:
            expected = Reference(self._tasks, self._result_of)
            unknown = tuple(f"{name}/" for name in expected.refused)
            statuses = {
                node.task.id: "left out" if node.skip_reason else node.phase
                for node in live
                if not node.task.id.startswith(unknown)
            }
            wrong = sorted(statuses.items() ^ expected.statuses.items())
            assert statuses == expected.statuses, f"the reference differs on {wrong}"
            assert state.ending == expected.ending
            return
        assert state.ending == ("failed" if state.halt == "fail_fast" else state.halt)
        for node in live if not state.forced else ():
            if node.skip_reason or node.is_item:
                continue
            if node.member_of is None and is_cleanup(state, node):
                self._check_cleanup(node)
            elif node.task.spec.when == "always" and state.nodes[node.member_of].sub_workflow:
                self._check_inner_cleanup(node)

    def _result_of(self, task_id: str, _) -> Result:
        result, node = self.results.get(task_id, Result(False)), self.state.lookup(task_id)
        if node is None:
            return result
        if node.task.spec.approval:  # `Waits` has checked its outcome.
            result = Result(node.phase == "succeeded", is_approval=True)
        return result._replace(
            began=self._has_begun(node),
            is_barred=bool(node.history and node.history.is_barred),
            is_deadlocked=node.index in self._deadlocked,
            is_passed_over=node.phase == "skipped" and not node.skip_reason,
            is_kept=self._settled[task_id] < self._retried,
        )

    def _check_inner_cleanup(self, node: Node) -> None:
        state = self.state
        siblings = [it for it in awaited(state, node) if it.member_of == node.member_of]
        if (
            any(map(self._has_begun, siblings))
            and not state.nodes[node.member_of].expansion.is_closed
        ):
            assert node.phase in ("succeeded", "failed"), "a sub-workflow was not cleaned up"

    def _check_cleanup(self, node: Node) -> None:
        """After a halt, which the reference knows nothing of."""
        state, when = self.state, node.task.spec.when
        has_run = node.phase in ("succeeded", "failed")
        if not self._work_started and (state.halt != "timed_out" or when == "always"):
            assert not node.attempts, "a cleanup ran, with nothing to clean up"
            return
        if when == "failure":
            is_needed = any(map(self._is_alarming, awaited(state, node)))
        elif when == "incomplete":
            tasks = watched(state, node)
            is_needed = any(map(self._has_begun, tasks)) and any(map(self._falls_short, tasks))
        else:
            steps = named_needs(state, node) if when != "always" else ()
            is_needed = all(step.phase == "succeeded" or step.skip_reason for step in steps)
        is_barred = node.history and node.history.is_barred
        assert has_run == is_needed or is_barred, f"the cleanup {node.task.id} was misjudged"
        if when == "incomplete" and node.expansion:
            source_of = partial(source_fan_out, state)
            same = [
                (it, at)
                for it in watched(state, node)
                if (at := position_in(node.task, it, source_of))
            ]
            items = ((at(n), item) for it, at in same for n, item in enumerate(state.members(it)))
            begun = {position for position, item in items if self._has_begun(item)}
            rolled_back = {n for n, it in enumerate(state.members(node)) if it.phase != "skipped"}
            is_partial = node.task.spec.serial and node.phase == "failed"
            skips = {n for n, it in enumerate(state.members(node)) if it.skip_reason}
            is_right = rolled_back <= begun if is_partial else rolled_back | skips == begun
            assert is_right or not same, "not the items that began were rolled back"

    def _is_alarming(self, node: Node) -> bool:
        if node.member_of is not None or node.phase == "succeeded" or node.skip_reason:
            return False
        is_cut_off = node.phase == "cancelled" and self.state.halt == "timed_out"
        return node.phase == "failed" or is_cut_off or self._has_begun(node)

    def _falls_short(self, node: Node) -> bool:
        was_not_needed = node.phase == "skipped" and is_conditional(self.state, node)
        return node.phase != "succeeded" and not (was_not_needed or node.skip_reason)

    def _has_begun(self, node: Node) -> bool:
        return any(
            it.index in self._began
            or (it.phase == "failed" and it.history and it.history.is_barred)
            or (it.sub_workflow and any(map(self._has_begun, self.state.members(it))))
            for it in work_of(self.state, node)
        )
