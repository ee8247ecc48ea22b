"""Seeing one batch of orders through a runner."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

import msgspec
from msgspec.structs import replace

from dagexec.attempt.host import Brief
from dagexec.attempt.problems import secret_values
from dagexec.backend.appetite import batch_seconds
from dagexec.backend.desk import Desk, Reason, overrule
from dagexec.backend.slot import wire
from dagexec.backend.slot.capture import Capture
from dagexec.backend.slot.child import Child
from dagexec.schedule.commands import Order
from dagexec.schedule.events import Outcome, TaskError
from dagexec.store.records import LogChunk, Report, pack

_LOOK_SECONDS = 0.1
_SHIP_SECONDS = 0.25
_CLEARING_UP_SECONDS = 3.0
_INLINE_BYTES = 256


class Watch:
    """Enforces timeouts and stops, gathers output, and recalls a batch that turns out slow.

    Whatever may wait on the store is handed to `errand`, so that no kill ever waits for it.
    """

    def __init__(
        self,
        child: Child,
        orders: list[Order],
        desk: Desk,
        errand: Callable[[Callable[[], None]], Future[None]],
        environment: dict[str, str],
    ) -> None:
        self.child_is_spent = False
        self._child, self._desk, self._errand = child, desk, errand
        self._environment = environment
        self._orders = orders
        """Those not recalled."""
        self._recall_after = 3 * batch_seconds(orders)
        self._may_fill_pipe = len(orders) > 1
        self._report = Report()
        self._ended = self._printed = 0
        """How many outcomes, and how many boundaries, have been read."""
        self._captures: dict[int, Capture] = {}
        self._errands: list[Future[None]] = []
        self._is_sent = self._is_done = self._is_dead = False
        self._since = self._shipped = time.monotonic()
        self._extension = 0.0
        self._reason: Reason | None = None
        self._kill_at = float("inf")

    def run(self, brief: Brief) -> Report:
        """Return what is left to report when the batch has ended, one way or another."""
        child = self._child
        # A claim's reply can be so late that its locks are another's by now.
        self._reason = self._desk.reason_to_stop(self._orders[0])
        if self._reason is not None:
            self._kill_at = 0.0
        elif child.is_ready and len(self._orders) > 1:
            self._send(brief)
            self._is_dead = child.wait(self._recall_after / 2, "messages")
            self._read()
        while not (self._is_done or self._is_dead):
            if child.is_ready and not self._is_sent and self._reason is None:
                self._send(brief)
            pause = self._supervise()
            self._is_dead = child.wait(pause, "outcomes" if self._may_fill_pipe else "output")
            self._read()
        self.child_is_spent |= self._is_dead or self._reason is not None
        if self._ended < len(self._orders):
            self._account_for_the_rest()
        for errand in self._errands:
            errand.result()
        return self._report

    def _send(self, brief: Brief) -> None:
        self._child.send_batch(brief, self._orders)
        self._is_sent = True
        self._since = self._shipped = time.monotonic()

    def _read(self) -> None:
        """Read in the reverse order of writing, so nothing is seen before what it follows."""
        child = self._child
        for message in child.messages():
            if isinstance(message, wire.Done):
                self._is_done, self.child_is_spent = True, message.is_spent
            elif isinstance(message, wire.Look):
                self._may_fill_pipe = True
            elif isinstance(message, wire.Extension):
                self._extension = message.seconds
            elif isinstance(message, wire.Ready):
                child.is_ready = True
            elif isinstance(message, wire.Question):
                self._errand(partial(self._answer, message))
        outcomes = child.outcomes()
        for position, data in enumerate(child.output().split(child.boundary)):
            self._printed += position > 0
            if data and self._printed < len(self._orders):
                self._capture(self._printed).add(data)
        for outcome in outcomes:
            self._end(outcome)

    def _supervise(self) -> float:
        """Do what is due, and return how long until something else may be."""
        now = time.monotonic()
        if self._ended + 1 < len(self._orders) and self._is_sent:
            if now < self._since + self._recall_after:
                return self._since + self._recall_after - now
            self._recall()
            self._read()  # Leaves at most one order without an outcome: the one that is running.
            self._since = now - self._recall_after
            if self._is_done:
                return 0.0
        if self._ended == len(self._orders):
            # Only a thread that a task left behind can keep the runner from saying it is done.
            self._kill_at = min(self._kill_at, now + _CLEARING_UP_SECONDS)
            if now >= self._kill_at:
                self._child.kill()
            return _LOOK_SECONDS
        order = self._orders[self._ended]
        if self._report.returned or now > self._shipped + _SHIP_SECONDS:
            self._ship(order)
        timeout = order.recipe.timeout if self._is_sent and not self._reason else None
        deadline = float("inf") if timeout is None else self._since + self._extension + timeout
        reason = self._desk.reason_to_stop(order) or ("timeout" if now >= deadline else None)
        if reason and self._reason is None:
            self._reason, self._kill_at = reason, now + order.recipe.grace * self._is_sent
            self._child.terminate()
        if reason == "revoked" or now >= self._kill_at:
            self._child.kill()
            return _LOOK_SECONDS
        return max(0.0, min(_LOOK_SECONDS, deadline - now, self._kill_at - now))

    def _recall(self) -> None:
        kept = len(self._orders) - (
            self._child.recall() if self._is_sent else len(self._orders) - 1
        )
        self._report.returned += [order.task for order in self._orders[kept:]]
        self._orders = self._orders[:kept]

    def _ship(self, running: Order) -> None:
        """Report what there is so far, unless the last such report is still on its way."""
        self._shipped = time.monotonic()
        if self._errands and not self._errands[-1].done():
            return
        report, capture = self._report, self._captures.get(self._ended)
        if capture and (data := capture.take()):
            report.logs.append(LogChunk(running.task, running.attempt, data))
        if report.outcomes or report.returned or report.logs:
            self._report = Report()
            self._errands = [self._errand(partial(self._desk.report, report))]

    def _answer(self, question: wire.Question) -> None:
        inquiry = self._desk.inquiry
        methods = {
            each.__name__: each for each in (inquiry.values, inquiry.ancestor, inquiry.failures)
        }
        try:
            answer = wire.Answer(msgspec.Raw(pack(methods[question.method](*question.arguments))))
        except Exception as error:
            answer = wire.Answer(msgspec.Raw(pack(None)), str(error))
        self._child.send(answer)

    def _capture(self, position: int) -> Capture:
        if position not in self._captures:
            names = self._orders[position].recipe.secrets
            self._captures[position] = Capture(secret_values(names, self._environment))
        return self._captures[position]

    def _end(self, outcome: Outcome) -> None:
        order, report = self._orders[self._ended], self._report
        if self._reason is not None:
            overrule(outcome, order, self._reason)
        elif outcome.ending == "stopped":
            _lose(outcome, "its process was sent SIGTERM")
        if self._captures and (capture := self._captures.pop(self._ended, None)):
            if data := capture.finish():
                report.logs.append(LogChunk(order.task, order.attempt, data))
            if outcome.error:
                outcome.error = replace(outcome.error, output=capture.last_words())
        if outcome.error is not None:
            if trace := outcome.error.traceback:
                report.logs.append(LogChunk(order.task, order.attempt, trace.encode()))
            report.may_halt |= order.may_halt
        elif outcome.value is not None and len(outcome.value) > _INLINE_BYTES:
            report.values[order.task], outcome.stored = outcome.value, True
            outcome.value = outcome.value if order.feeds else None
        report.outcomes.append(outcome)
        self._ended += 1

    def _account_for_the_rest(self) -> None:
        """The runner left early. Only an order that it had started is blamed."""
        self.child_is_spent = True
        self._recall()
        if self._ended < len(self._orders):
            order, now = self._orders[self._ended], time.time()
            started = now - (time.monotonic() - self._since)
            outcome = Outcome(order.task, order.attempt, started, now)
            _lose(outcome, f"its process died: {self._child.cause_of_death()}")
            self._end(outcome)


def _lose(outcome: Outcome, how: str) -> None:
    outcome.value = outcome.spawned = None
    outcome.error, outcome.ending = TaskError("worker_lost", how), "lost"
