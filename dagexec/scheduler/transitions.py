"""What happens as a task enters each phase, and as a run passes from wave to wave.

`rules.py` chooses a task's next phase. `Scheduler` reports what happened outside.
"""

from collections.abc import Callable
from typing import Any, ClassVar

from dagexec.errors import StorageUnavailable
from dagexec.model import limits
from dagexec.model.events import Halt, Outcome, TaskError
from dagexec.model.specs import SubWorkflow
from dagexec.scheduler import expansion, rules, sub_workflows
from dagexec.scheduler.commands import Commands, lock_request_for, question_of, queue_of, rates_of
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.phases import Final
from dagexec.scheduler.prerequisites import Prerequisites
from dagexec.scheduler.rate_lines import RateLines
from dagexec.scheduler.scopes import lacks_locks_around
from dagexec.scheduler.state import RunState
from dagexec.scheduler.timers import TaskTimers

_BARRED = TaskError(
    "worker_lost", "it was cut off, and has on_worker_lost: fail; a further retry restarts it"
)


class Transitions:
    """Moves one run's tasks between phases, and collects the commands that follow."""

    def __init__(self, state: RunState, *, chords: bool, has_error_handler: bool) -> None:
        self.state = state
        self.commands = Commands()
        self.now = 0.0
        self._chords = chords
        self._halts_on_failure = state.settings.on_failure == "fail_fast" and not has_error_handler
        self._prerequisites = Prerequisites(state)
        self._due, self._admission = self._prerequisites.due, self._prerequisites.admission
        self.rates = RateLines(state)
        self.timers = TaskTimers(state)

    # The run

    def release(self) -> None:
        """Let the run's unsettled tasks start, from the first wave."""
        state = self.state
        state.released = True
        if state.settings.mode == "waves":
            self._start_wave(1)
        else:
            state.wave = state.wave_count
            self._prerequisites.consider(range(state.declared))

    def advance(self, *, expects_chord: bool = True) -> None:
        """Follow what has happened through to everything that it leads to."""
        due, state = self._due, self.state
        while True:
            while due:
                self._decide(due.popleft())
            if state.first_backlogged is not None:
                self._admission.resume_backlogged()
                if due:
                    continue
            for node in self.rates.take_admitted() if self.rates.to_check else ():
                self.offer(node)
            if state.left_in_wave != 0:
                return
            has_chord = self._chords and (expects_chord or state.gathering_since is not None)
            if has_chord and state.wave_used_lanes and not state.halt:
                state.gathering_since = state.gathering_since or self.now
                return
            self.settle_wave("coordinator")

    def decide_on_cleanups(self) -> None:
        """Go on with the cleanups that were left undecided while a retry waited."""
        self._prerequisites.consider(it.index for it in self.state.having("waiting") if it.cleanup)
        self.advance()

    def settle_wave(self, by: str) -> None:
        """End the current wave, and start the next."""
        state = self.state
        first = state.nodes[state.waves[state.wave - 1][0]]
        if state.wave_used_lanes or first.wave_settled_by is None:
            first.wave_settled_by = by
            state.changed.add(first.index)
        state.gathering_since, state.wave_used_lanes = None, False
        self._start_wave(state.wave + 1)

    def halt(self, halt: Halt, cause: str | None = None, *, force: bool = False) -> None:
        """Start nothing ordinary from now on; with `force`, no cleanup either."""
        state = self.state
        is_stricter = state.halt is None or (state.halt == "fail_fast" and halt != "fail_fast")
        if not is_stricter and force <= state.forced:
            return
        if is_stricter:
            state.halt, state.halt_cause = halt, cause
        state.forced |= force or not state.released  # No cleanup may run without the run's locks.
        if state.released:
            self.withdraw()
        else:
            self.release()

    def withdraw(self) -> None:
        """Have every unclaimed offer and task's lock request taken back."""
        if not self.state.withdrawing:
            self.state.withdrawing = self.commands.withdraw = True
            self.commands.drop_offers()

    # Entering a phase

    def requeue(self, node: Node) -> None:
        """Have a task wait again, to be decided on afresh.

        An item stays active, or those behind it would overtake it.
        """
        self.state.move(node, "waiting")
        self._end_lock_request(node)
        self.stop_waiting(node)
        self._due.append(node)

    def stop_waiting(self, node: Node) -> None:
        """Cancel a task's timer, and its turn at any rate."""
        self.timers.cancel(node.index)
        self.rates.leave(node)

    def may_ask(self, node: Node) -> bool:
        """Whether a task's offer or lock request can go out now. If not, it is made again later."""
        state = self.state
        if state.withdrawing or state.lacks_locks:
            return False
        return not state.lock_holders or not lacks_locks_around(state, node)

    def take_locks(self, node: Node, fence: int) -> None:
        """Go on with a task whose locks have been granted."""
        node.fence = fence
        if node.sub_workflow:
            self.state.move(node, "waiting")  # The run may have halted meanwhile.
            self._due.append(node)
        else:
            self.offer(node)

    def offer(self, node: Node) -> None:
        """Offer a task to slots, or put it in line for its rates."""
        state = self.state
        if node.is_item:
            self._admission.activate(node)  # First, so that if it fails, its place is passed on.
        if "{" in node.task.spec.queue:
            queue_of(state, node)  # Fails the task if that gives no name.
        if node.task.spec.uses and not self.rates.admits(node):
            state.move(node, "throttled")
            return
        state.move(node, "offered")
        node.offered_at, state.wave_used_lanes = self.now, True
        if self.may_ask(node):
            self.commands.offers.append(node)

    def delay(self, node: Node, until: float) -> None:
        """Have a task wait for its next try. It gives up its locks, and an item stays active."""
        self.state.move(node, "delayed")
        self.timers.set(node, until)
        self._end_lock_request(node)

    def spawn(self, node: Node, outcome: Outcome) -> None:
        """Add the tasks that a successful attempt spawned, and have its task wait for them."""
        state, spawned, outcome.spawned = self.state, outcome.spawned or [], None
        try:
            expansion.add_spawned(state, node, spawned)
        except ValueError as error:
            node.expansion_error = TaskError("value", str(error))
            self.fail(node)
            return
        for member in state.members(node):
            for parent in map(state.nodes.__getitem__, member.parents):
                if parent.settled:  # An ancestor of the task that spawned it.
                    self._prerequisites.inherit(parent, member)
        self._expand(node)

    def fail(self, node: Node) -> None:
        """Fail a task for good, for a reason of its own rather than through its members."""
        if node.history and node.history.is_barred and node.outcome is None:
            node.claim = node.history.earlier[-1][1]
            node.outcome = Outcome(node.index, node.attempts, self.now, self.now, error=_BARRED)
        if not sub_workflows.will_be_retried(self.state, node):
            self.commands.failures.append(node)
        self.settle(node, "failed")

    def leave_out(self, node: Node, reason: str) -> None:
        """Skip a task for a reason that is no failure."""
        node.skip_reason = reason[: limits.NOTE_LENGTH]
        self.settle(node, "skipped")

    def refuse(self, node: Node, error: TaskError) -> None:
        """Fail a task that cannot even be attempted."""
        if node.expansion is not None:  # Kept by a retry. Its members must settle first.
            node.expansion_error = error
            self._end_lock_request(node)
            self._close_members(node)
            return
        if node.outcome is not None and node.claim is not None:
            node.past.earlier.append((node.outcome, node.claim))
        node.outcome = Outcome(node.index, node.attempts, self.now, self.now, error=error)
        self.fail(node)

    def settle(self, node: Node, ending: Final) -> None:
        """Give a task its outcome, and tell all that wait for it."""
        state = self.state
        state.move(node, ending)
        state.counts[ending] += 1
        state.unsettled -= 1
        self.commands.settled.append(node)
        if node.has_lock_request:
            self._end_lock_request(node)
        if node.task.spec.workflow or node.task.spec.only_if:
            state.forget_derived(node)
        if node.children:
            self._prerequisites.tell_dependants(node)
        if node.member_of is not None:
            self._prerequisites.count_member(node, state.nodes[node.member_of])
        elif state.left_in_wave is not None:
            state.left_in_wave -= 1
        if ending == "failed" and rules.dooms_run(state, node):
            state.is_doomed = True
            if self._halts_on_failure:
                self.halt("fail_fast", node.task.id)

    def _request_locks(self, node: Node) -> None:
        state = self.state
        self._admission.activate(node)
        if (request := lock_request_for(state, node)) is None:  # Its pools have only rates.
            self.offer(node)
            return
        rates_of(state, node)  # A bad name must fail the task now, rather than its grant.
        state.move(node, "locking")
        node.has_lock_request = True
        if request.encloses:
            state.lock_holders += 1
        else:
            state.lock_requests += 1
        if self.may_ask(node):
            self.commands.lock_requests.append(request)

    def _wait_out_delay(self, node: Node) -> None:
        self._admission.activate(node)
        self.delay(node, self.now + node.task.spec.delay)

    def _fail_overdue(self, node: Node) -> None:
        error = sub_workflows.timeout_around(self.state, node)
        assert error is not None
        self.refuse(node, error)

    def _await_approval(self, node: Node) -> None:
        state, timeout = self.state, node.task.spec.timeout
        self._admission.activate(node)
        question_of(state, node)  # Fails the task if it cannot be filled in.
        state.move(node, "awaiting")
        node.attempts += 1
        node.past.since = self.now
        if timeout:
            self.timers.set(node, self.now + timeout)
        self.commands.awaiting.append(node)
        self.note_start()

    def note_start(self) -> None:
        """Note that the run has started a task."""
        state = self.state
        if not state.any_started:
            state.any_started, state.only_alerts_started = True, state.halt == "timed_out"

    def _leave_out_unstarted(self, node: Node) -> None:
        if not node.skipped_by and (source := rules.left_out_source(self.state, node)):
            node.skipped_by = source.skipped_by or source.task.id
        if node.skipped_by:
            only_follows = not (node.is_item or node.task.value_sources())
            hint = "; to run this anyway, give it when: no_failure" * only_follows
            self.leave_out(node, f"{node.skipped_by} was skipped{hint}")
        else:
            self.leave_out(node, f"only_if is false: {node.task.spec.only_if}")

    def _pass_over(self, node: Node) -> None:
        state = self.state
        node.blocked_by = node.blocked_by or rules.cause_of_passing_over(state, node)
        if node.expansion is not None:
            self._close_members(node)
        elif state.halt and not node.blocked_by:
            self.settle(node, rules.after_halt(state, node))
        else:
            self.settle(node, "skipped")

    def _close_members(self, node: Node) -> None:
        assert node.expansion is not None
        node.expansion.is_closed = True
        self._expand(node)

    def _expand(self, node: Node) -> None:
        """Have a task wait for its members, which it is given unless it has them."""
        state = self.state
        body = node.sub_workflow
        if body and not (node.expansion and node.expansion.is_closed):
            self._begin_sub_workflow(node, body)
        elif node.expansion is None:
            expansion.add_items(state, node)
        if body is None:  # A sub-workflow keeps both until its tasks have settled.
            self._end_lock_request(node)
            if node.is_active:
                self._admission.deactivate(node)
        state.move(node, "expanded")
        self._prerequisites.release_members(node)

    def _begin_sub_workflow(self, node: Node, body: SubWorkflow) -> None:
        state, earlier = self.state, node.expansion
        self._admission.activate(node)
        if earlier and earlier.failed:
            sub_workflows.drop_members(state, node)
        if node.expansion is None:
            expansion.add_sub_workflow(state, node, body)
        if earlier and node.expansion:  # A rollback must know that it has begun.
            node.expansion.started, node.expansion.finished = earlier.started, earlier.finished
        if timeout := node.task.spec.timeout:
            state.has_deadlines, node.past.is_overdue = True, False
            self.timers.set(node, self.now + timeout)

    _ENTER: ClassVar[dict[rules.Decision, Callable[[Any, Node], None]]] = {
        "held": lambda self, node: self._admission.hold(node),
        "backlogged": lambda self, node: self._admission.backlog(node),
        "delayed": _wait_out_delay,
        "overdue": _fail_overdue,
        "awaiting": _await_approval,
        "left out": _leave_out_unstarted,
        "passed over": _pass_over,
        "locking": _request_locks,
        "offered": offer,
        "expanded": _expand,
        "failed": fail,
        "skipped": lambda self, node: self.settle(node, "skipped"),
        "cancelled": lambda self, node: self.settle(node, "cancelled"),
    }
    """What to do for each decision of `rules.after_waiting`."""

    def _decide(self, node: Node) -> None:
        state = self.state
        if node.phase == "expanded":
            self._close(node)
        elif node.cleanup and rules.retry_waits(state):
            pass  # A cancel may yet take the retry's place, and would need it.
        elif node.wave <= state.wave:  # Otherwise it is considered again when its wave starts.
            try:
                decision = rules.after_waiting(state, node)
                gets_no_items = node.follows is not None and decision != "expanded"
                if not (gets_no_items and self._prerequisites.wait_for_source(node)):
                    self._ENTER[decision](self, node)
            except (ValueError, StorageUnavailable) as error:
                if isinstance(error, StorageUnavailable):
                    if not error.is_lasting:
                        raise  # The run is paused until it is back.
                    error = ValueError(f"the coordinator cannot read what it needs: {error}")
                if not self._prerequisites.wait_for_source(node):
                    self.refuse(node, TaskError("value", str(error)))

    def _close(self, node: Node) -> None:
        state = self.state
        if node.follows is not None:
            self._prerequisites.inherit(state.nodes[node.follows], node)
        ending = rules.after_members(state, node)
        if node.expansion_error is not None:
            ending = "failed"
        elif ending == "failed":
            node.expansion_error = rules.describe_failures(state, node)
        if node.sub_workflow and node.task.spec.timeout:
            self.timers.cancel(node.index)
        if not (ending == "failed" and self._retries_whole(node)):
            self.settle(node, ending)

    def _retries_whole(self, node: Node) -> bool:
        """Have a sub-workflow that failed wait for another attempt, if it is to have one."""
        if not (node.sub_workflow and node.task.spec.retry) or rules.is_halted(self.state, node):
            return False
        if (delay := sub_workflows.count_failure(self.state, node, self.now)) is not None:
            self.commands.retrying.append(node)
            self.delay(node, self.now + delay)
        return delay is not None

    # Bookkeeping

    def _start_wave(self, wave: int) -> None:
        state = self.state
        state.wave = wave
        is_over = wave > state.wave_count
        consider = self._prerequisites.consider
        state.left_in_wave = None if is_over else consider(state.waves[wave - 1])

    def _end_lock_request(self, node: Node) -> None:
        if node.has_lock_request and node.sub_workflow:
            self.state.lock_holders -= 1
            self.commands.releases.append(node.index)
        else:
            self.state.lock_requests -= node.has_lock_request
        node.has_lock_request, node.fence = False, None
