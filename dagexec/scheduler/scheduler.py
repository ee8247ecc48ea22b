"""The one decision maker: events go in, commands come out."""

from collections.abc import Callable
from typing import Any, ClassVar

from dagexec.errors import IllegalTransition
from dagexec.model import events
from dagexec.model.events import WHOLE_RUN, Event, Outcome, TaskError
from dagexec.model.refs import ValueBuffer
from dagexec.scheduler import attempts, per_slot
from dagexec.scheduler.assignments import AssignmentBuilder
from dagexec.scheduler.chains import ChainPlanner
from dagexec.scheduler.commands import Commands, lock_request_for
from dagexec.scheduler.nodes import Claim, Node
from dagexec.scheduler.outcomes import after_answer, after_attempt, after_timer
from dagexec.scheduler.reopening import reopen
from dagexec.scheduler.rules import is_halted, retry_waits
from dagexec.scheduler.state import RunState
from dagexec.scheduler.transitions import Transitions


class Scheduler:
    """Decides for one run, from a new state or a stored one. Between events it keeps none itself.

    With `chords`, a wave that used lanes waits to be `Gathered`. With `has_error_handler`, a
    failure never halts the run by itself: the driver asks the user's handler and reports back.
    """

    def __init__(
        self,
        state: RunState,
        seed: str = "",
        values: ValueBuffer | None = None,
        *,
        chords: bool = False,
        has_error_handler: bool = False,
    ) -> None:
        self.state = state
        may_halt = has_error_handler or state.settings.on_failure == "fail_fast"
        self._assignments = AssignmentBuilder(state, values, may_halt)
        self.assignment = self._assignments.build
        self.chains = ChainPlanner(state, self.assignment)
        self._moves = Transitions(state, chords=chords, has_error_handler=has_error_handler)
        self._seed = seed
        self._claims = state.claims  # A stored state works them out, which must precede any move.

    def handle(self, at: float, event: Event) -> None:
        """Take in what happened at a time. Raises `IllegalTransition` if it cannot have."""
        state, moves = self.state, self._moves
        if state.ending is not None and type(event) not in _ABOUT_TASKS_OR_RETRY:
            return
        moves.now, was_retry_pending = at, state.pending_retry is not None
        self._HANDLERS[type(event)](self, event)
        moves.advance(expects_chord=type(event) not in _WITHOUT_A_LANE)
        if was_retry_pending and not retry_waits(state):
            moves.decide_on_cleanups()
        if not state.unsettled and state.released and state.gathering_since is None:
            self._finish()

    def take_commands(self) -> Commands:
        """Hand over all that was decided since the last call."""
        commands, self._moves.commands = self._moves.commands, Commands()
        if commands.releases:
            commands.drop_ended_requests(self.state)
        return commands

    def offer_afresh(self) -> None:
        """Take back every offer and make it again, because the backend has lost some."""
        self._moves.withdraw()

    @property
    def next_due(self) -> float | None:
        """When a `Tick` is wanted."""
        deadline, due = self.state.deadline, self._moves.timers.next_due
        return deadline if due is None else min(due, deadline or due)

    def _on_begun(self, _: events.Begun) -> None:
        if not self.state.begun:
            self.state.begun = self._moves.now
            self._begin()

    def _on_claimed(self, event: events.Claimed) -> None:
        state, moves = self.state, self._moves
        claim = Claim(event.lane, event.worker, event.label, moves.now, event.code)
        for task in event.tasks:
            node = state.nodes[task]
            state.move(node, "running")
            if node.outcome is not None:
                attempts.remember(node, node.outcome)
            if state.has_rates:
                moves.rates.leave(node)
            node.claim = claim
            node.attempts += 1
            moves.commands.started.append(node)
        held = self._claims.get(event.lane)
        self._claims[event.lane] = held + event.tasks if held else event.tasks
        if not state.any_started:
            moves.note_start()

    def _on_reported(self, report: events.Reported) -> None:
        state, lane = self.state, report.lane
        if report.progress:
            self._note_progress(*report.progress)
        for task, progress in report.shared_progress or ():
            self._note_progress(task, progress)
        if report.outcomes:
            attempts.note_version(state, report.outcomes[0])
            if report.is_async:
                attempts.note_async(state, report.outcomes[0])
        lost = []
        for outcome in report.outcomes:
            node = state.nodes[outcome.task]
            if node.phase != "running" or node.attempts != outcome.attempt:
                raise IllegalTransition(
                    f"attempt {outcome.attempt} of {node.task.id} is not running"
                )
            node.outcome = outcome
            if outcome.error is not None or outcome.ending != "done":
                if outcome.ending == "lost":
                    lost.append(node)
                else:
                    after_attempt(self._moves, node, outcome, self._seed)
            elif outcome.spawned:
                self._moves.spawn(node, outcome)
            else:
                state.cached += outcome.cached
                self._moves.settle(node, "succeeded")
        if lost:
            self._after_losses(lost, set(report.bystanders or ()))
        for task in report.returned or ():
            attempts.undo_claim(state.nodes[task])
            self._moves.requeue(state.nodes[task])
        held = self._claims[lane]
        if len(report.outcomes) + len(report.returned or ()) == len(held):
            del self._claims[lane]
        elif gone := {it.task for it in report.outcomes}.union(report.returned or ()):
            self._claims[lane] = [task for task in held if task not in gone]

    def _on_chained(self, event: events.Chained) -> None:
        """The step is not decided on: a halt that the lane could not know of is too late."""
        state, now = self.state, self._moves.now
        step = list(map(state.nodes.__getitem__, event.claim.tasks))
        for node in step:
            node.waiting += 1
        self._on_reported(event.report)
        for node in step:
            node.waiting -= 1
            if node.waiting:
                raise IllegalTransition(f"task {node.task.id} started before its prerequisites")
            state.move(node, "offered")
            node.offered_at = now
        self._on_claimed(event.claim)
        self.chains.note_use(event.claim.lane)

    def _on_lost(self, event: events.Lost) -> None:
        state = self.state
        if event.lane not in self._claims:
            return  # It was idle.
        lost = state.running_on(event.lane)
        del self._claims[event.lane]
        for node in lost:
            assert node.claim is not None
            error = TaskError("worker_lost", f"worker {node.claim.worker} was lost")
            times = node.claim.at, self._moves.now
            node.outcome = Outcome(node.index, node.attempts, *times, error=error, ending="lost")
        self._after_losses(lost, set())

    def _after_losses(self, lost: list[Node], bystanders: set[int]) -> None:
        if len(suspects := [node for node in lost if node.index not in bystanders]) > 1:
            per_slot.suspect(suspects)
        for node in lost:
            assert node.outcome is not None
            if node.index in bystanders:
                per_slot.excuse(node)
            after_attempt(self._moves, node, node.outcome, self._seed)

    def _on_tick(self, _: events.Tick) -> None:
        state, moves = self.state, self._moves
        if state.deadline is not None and state.deadline <= moves.now:
            self._on_stop(events.StopRequested("timed_out", cause="the run's timeout passed"))
        for node in map(state.nodes.__getitem__, moves.timers.pop_due(moves.now)):
            after_timer(moves, node)

    def _on_throttled(self, event: events.Throttled) -> None:
        for task, until in zip(event.tasks, event.until, strict=True):
            if (node := self.state.nodes[task]).phase == "offered":
                self.state.move(node, "throttled")
                self._moves.timers.set(node, until)

    def _on_answered(self, answer: events.Answered) -> None:
        state = self.state
        node = state.nodes[answer.task] if 0 <= answer.task < state.size else None
        if node and node.phase == "awaiting" and node.attempts == answer.attempt:
            self._moves.stop_waiting(node)
            after_answer(self._moves, node, answer)

    def _on_gathered(self, event: events.Gathered) -> None:
        if self.state.gathering_since is not None:
            self._moves.settle_wave(event.by)

    def _on_stop(self, request: events.StopRequested) -> None:
        state = self.state
        if request.halt != "fail_fast":
            if state.pending_retry is not None:  # It alone was holding the cleanups back.
                state.forced = False
            state.deadline = state.pending_retry = None
        self._moves.halt(request.halt, request.cause, force=request.force)

    def _on_withdrawn(self, _: events.Withdrawn | events.Restarted) -> None:
        self.state.withdrawing = self._moves.commands.withdraw = False
        self._decide_afresh()

    def _on_granted(self, grant: events.Granted) -> None:
        state, moves = self.state, self._moves
        if grant.task == WHOLE_RUN:
            lacked_locks, state.lacks_locks = state.lacks_locks, False
            state.fence = grant.fence
            if not state.released:
                moves.release()
            elif lacked_locks and not state.withdrawing:
                self._decide_afresh()
        elif (node := state.nodes[grant.task]).phase == "locking":
            moves.take_locks(node, grant.fence)
        elif node.phase == "expanded" and node.has_lock_request and node.fence is None:
            node.fence = grant.fence
            state.changed.add(node.index)
            moves.withdraw()  # So that its tasks ask again.

    def _on_lapsed(self, event: events.Lapsed) -> None:
        """A sub-workflow's grant lapses only along with a forced halt, which ends it."""
        state = self.state
        if event.task == WHOLE_RUN:
            state.fence, state.lacks_locks = None, True
            self._moves.withdraw()
        elif (node := state.nodes[event.task]).phase in ("offered", "throttled"):
            state.move(node, "locking")
            self._moves.stop_waiting(node)
            node.fence = None
            offers = self._moves.commands.offers
            offers[:] = [offer for offer in offers if offer is not node]

    def _on_deadlocked(self, event: events.Deadlocked) -> None:
        if (node := self.state.nodes[event.task]).phase == "locking":
            self._moves.refuse(node, TaskError("refused", f"deadlock: {event.cycle}"))
        elif node.phase == "expanded":  # It cannot regain its locks, so its tasks cannot go on.
            self._moves.halt("timed_out", f"deadlock: {event.cycle}", force=True)

    def _on_restarted(self, event: events.Restarted) -> None:
        state = self.state
        for node in self._lock_holders():
            node.fence = None
            state.changed.add(node.index)
        if request := lock_request_for(state, None):
            state.fence, state.lacks_locks = None, True
            self._moves.commands.lock_requests.append(request)
        self._on_withdrawn(event)
        for lane in list(self._claims):
            self._on_lost(events.Lost(lane))

    def _on_reopened(self, event: events.Reopened) -> None:
        state = self.state
        state.concurrency = event.concurrency or state.concurrency
        if state.ending is not None:
            self._reopen(event)
            return
        self._set_deadline()
        if state.halt or state.counts["failed"] or event.start_from:
            # What to redo can only be worked out at rest: let the running tasks end first.
            self._moves.halt("fail_fast", force=True)
            state.pending_retry = event

    _HANDLERS: ClassVar[dict[type, Callable[[Any, Any], None]]] = {
        events.Begun: _on_begun,
        events.Claimed: _on_claimed,
        events.Reported: _on_reported,
        events.Chained: _on_chained,
        events.Lost: _on_lost,
        events.Tick: _on_tick,
        events.Gathered: _on_gathered,
        events.StopRequested: _on_stop,
        events.Withdrawn: _on_withdrawn,
        events.Granted: _on_granted,
        events.Lapsed: _on_lapsed,
        events.Deadlocked: _on_deadlocked,
        events.Throttled: _on_throttled,
        events.Answered: _on_answered,
        events.Restarted: _on_restarted,
        events.Reopened: _on_reopened,
    }

    def _begin(self) -> None:
        self._set_deadline()
        if request := lock_request_for(self.state, None):
            self._moves.commands.lock_requests.append(request)
        else:
            self._moves.release()

    def _set_deadline(self) -> None:
        timeout = self.state.settings.timeout
        self.state.deadline = None if timeout is None else self._moves.now + timeout

    def _decide_afresh(self) -> None:
        """Go over the tasks that were ready, of which no offer or lock request is left."""
        state, moves = self.state, self._moves
        moves.commands.drop_offers()
        ready = state.having("offered", "throttled", "locking", "backlogged", "held")
        waiting = state.having("delayed", "awaiting") if state.halt else ()
        for node in [*ready, *(it for it in waiting if is_halted(state, it))]:
            moves.requeue(node)
        for node in self._lock_holders():
            if node.fence is None and moves.may_ask(node):
                moves.commands.lock_requests += filter(None, [lock_request_for(state, node)])

    def _lock_holders(self) -> list[Node]:
        """Return the sub-workflows that are under way, and hold locks or must regain them."""
        expanded = self.state.having("expanded") if self.state.lock_holders else ()
        return [node for node in expanded if node.has_lock_request]

    def _note_progress(self, task: int, progress: events.Progress | str) -> None:
        if attempts.note_progress(self.state, node := self.state.nodes[task], progress):
            self._moves.commands.progressed.append(node)

    def _finish(self) -> None:
        state = self.state
        if state.withdrawing:
            return  # If `Withdrawn` came after a retry, its tasks would be offered twice.
        if state.pending_retry is not None:
            self._reopen(state.pending_retry)
            self._moves.advance()
            if state.unsettled or not state.released:
                return
        state.finished, state.deadline, state.ending = self._moves.now, None, state.outlook
        self._moves.commands.lock_requests.clear()  # Nobody would ever take one back.

    def _reopen(self, event: events.Reopened) -> None:
        state = self.state
        holds_its_locks = state.ending is None and state.fence is not None
        if state.ending is not None:
            state.withdrawing = self._moves.commands.withdraw = False
        reopen(state, event)
        self._assignments.forget()
        if holds_its_locks:
            self._set_deadline()
            self._moves.release()
        else:
            state.fence = None
            self._begin()


_ABOUT_TASKS_OR_RETRY = (events.Claimed, events.Reported, events.Chained, events.Reopened)
"""Any other event may cross with the end of its run, and then means nothing."""
_WITHOUT_A_LANE = (events.Answered, events.Tick)
"""If one of these settles a wave's last task, the wave's chord has come and gone."""
