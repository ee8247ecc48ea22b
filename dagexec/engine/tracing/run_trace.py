"""The spans of one run, made from the events that its scheduler is given."""

import re

from dagexec.engine.tracing.exporting import Spans
from dagexec.model import events
from dagexec.model.events import Event, Outcome, TaskError
from dagexec.records.codec import RunInfo
from dagexec.runtime import trace_context
from dagexec.scheduler.commands import Commands
from dagexec.scheduler.nodes import Node
from dagexec.scheduler.scheduler import Scheduler


class RunTrace:
    """A run has a span, and another for each retry of it. Their children are its attempts."""

    def __init__(self, spans: Spans, info: RunInfo, scheduler: Scheduler) -> None:
        self._spans, self._run, self._scheduler = spans, info.id, scheduler
        self._state = state = scheduler.state
        parent, name = state.traceparent, state.settings.name
        self._trace = parent.split("-")[1] if parent else trace_context.derived_id(16, info.id)
        self._is_sampled = spans.is_sampled(parent, self._trace, name)
        self._attributes = {"dagexec.workflow": name, "dagexec.run": info.id}
        self._user = info.user
        self._name_span()

    def handle(self, at: float, event: Event) -> None:
        """Have the scheduler take in an event, and record the spans that it ends."""
        state = self._state
        had_ended, retries = state.ending is not None, state.retries
        if self._is_sampled:
            self._end_attempts(at, event)
        self._scheduler.handle(at, event)
        if state.retries != retries:
            if not had_ended:
                self._end_run(at, retries, "interrupted")
            had_ended, state.retried_at = False, at
            self._name_span()
        if state.ending and not had_ended:
            self._end_run(at, state.retries, state.ending)

    def look_at(self, commands: Commands) -> None:
        """Record the spans of approvals that have settled, which no lane reports."""
        for node in commands.settled if self._is_sampled else ():
            if node.task.spec.approval is not None and node.outcome and node.attempts:
                self._end_attempt(node, node.outcome)

    def _name_span(self) -> None:
        span = trace_context.derived_id(8, self._run, self._state.retries)
        self.traceparent = f"00-{self._trace}-{span}-{self._is_sampled:02x}"
        self._context = trace_context.as_context(self.traceparent)

    def _end_attempts(self, at: float, event: Event) -> None:
        state, lost = self._state, []
        if isinstance(event, events.Chained):
            event = event.report
        if isinstance(event, events.Reported):
            for outcome in event.outcomes:
                self._end_attempt(state.nodes[outcome.task], outcome)
        elif isinstance(event, events.Lost) and event.lane in state.claims:
            lost = state.running_on(event.lane)
        elif isinstance(event, events.Restarted):
            lost = state.running()
        for node in lost:
            began, error = node.claim.at if node.claim else at, _LOST
            self._end_attempt(node, Outcome(node.index, node.attempts, began, at, None, error))

    def _end_attempt(self, node: Node, outcome: Outcome) -> None:
        own = trace_context.of_attempt(self.traceparent, self._run, node.index, outcome.attempt)
        assert own is not None
        error = None if outcome.ending == "stopped" else outcome.error
        attributes: dict[str, str | int | bool] = {
            **self._attributes,
            "dagexec.task": node.task.id,
            "dagexec.attempt": outcome.attempt,
            "dagexec.status": outcome.status,
            "dagexec.worker": node.claim.worker if node.claim else "",
        }
        if outcome.cached:
            attributes["dagexec.cached"] = True
        if error:
            attributes["error.type"] = error.type or error.kind
        times, problem = (outcome.started, outcome.finished), str(error) if error else None
        self._spans.record(_name_of(node), own, self._context, times, attributes, problem)

    def _end_run(self, at: float, retries: int, status: str) -> None:
        state = self._state
        attributes: dict[str, str | int | bool] = {
            **self._attributes,
            "dagexec.user": self._user,
            "dagexec.status": status,
            "dagexec.retry": retries,
        }
        self._spans.record(
            state.settings.name,
            self.traceparent,
            trace_context.as_context(state.traceparent),
            (state.retried_at or state.begun, at),
            attributes,
            status if status in ("failed", "timed_out") else None,
        )


_LOST = TaskError("worker_lost", "its worker was lost")


def _name_of(node: Node) -> str:
    """Return a task's id without its items' positions, since spans are grouped by their names."""
    return node.task.id if node.member_of is None else re.sub(r"\[\d+\]", "[]", node.task.id)
