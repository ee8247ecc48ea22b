"""A local run's offers, and the turn in which a lane reports and claims.

This does in memory what the commit and exchange scripts do for a fleet. A lane takes its turn on
its own thread and the scheduler decides within it, so a dependency costs no switch of threads.
"""

import heapq
from collections.abc import Callable
from time import time

from dagexec.backends.local.locking import LocalLocks
from dagexec.backends.local.resources import LocalResources, Offers
from dagexec.engine.batching import BatchSizer
from dagexec.engine.controls import Controls
from dagexec.engine.driver import RunDriver
from dagexec.model import events
from dagexec.model.events import WHOLE_RUN, Event, StopRequested
from dagexec.records.report import Report
from dagexec.scheduler.assignments import LOCKED, Assignment
from dagexec.scheduler.commands import Commands
from dagexec.scheduler.per_slot import MOST_PASSED_OVER
from dagexec.scheduler.ranking import best_score
from dagexec.scheduler.rates import Rate


class ReadyQueue:
    """The `CommandExecutor` of a local run. Its user holds a lock."""

    def __init__(
        self,
        driver: RunDriver,
        controls: Controls,
        open_locks: Callable[[], LocalLocks],
        resources: LocalResources,
    ) -> None:
        self.driver, self.state = driver, driver.state
        self.code = ""
        """The fingerprint that claims record."""
        self.locks: LocalLocks | None = None
        self.holding_locks: set[int] = set()
        """Tasks whose running attempts do."""
        self._controls, self._open_locks = controls, open_locks
        self._resources = resources
        self._ready: Offers = []
        """Those that need only a slot."""

    @property
    def has_ready(self) -> bool:
        return bool(self._next_offers()) and not (self.locks and WHOLE_RUN in self.locks.waiting)

    def _next_offers(self) -> Offers:
        resources = self._resources
        is_plain = not (resources.offers or resources.shares)
        return self._ready if is_plain else resources.next_offers(self._ready)

    def apply(self, event: Event) -> None:
        self.driver.apply(time(), event)

    def record(self, lane: str, report: Report) -> None:
        """Give the scheduler a lane's outcomes."""
        if event := report.as_event(lane):
            self.driver.apply(time(), event)

    def free_locks(self, assignments: list[Assignment]) -> None:
        """Free what some attempts held, now that they have ended."""
        if self.locks is not None:
            self.holding_locks.difference_update(each.task for each in assignments)
            self.locks.release(each.task for each in assignments if each.kind == LOCKED)

    def act(self) -> None:
        """Carry out what the scheduler has decided, having told it first if a timer is due."""
        now, due = time(), self.driver.scheduler.next_due
        if due is not None and due <= now:
            self.driver.apply(now, events.Tick())
        self.driver.act(self, now)

    def execute(self, commands: Commands, halt: StopRequested | None) -> list[Event]:
        for node in commands.offers:
            if needs := node.task.spec.resources:
                self._resources.offer(needs, self.driver.score(node), node.index)
            else:
                heapq.heappush(self._ready, (self.driver.score(node), node.index))
        answers: list[Event] = []
        if commands.releases and self.locks:
            self.locks.release(commands.releases)
        if commands.lock_requests:
            self.locks = self.locks or self._open_locks()
            self.locks.request(commands.lock_requests)
        if commands.withdraw:
            self._ready.clear()
            self._resources.offers.clear()
            if self.locks:
                self.locks.release_all_but({WHOLE_RUN, *self.holding_locks})
            answers.append(events.Withdrawn())
        if halt:
            answers.append(halt)
        if stop := self._controls.pending():
            self._controls.passed_on(stop)
            answers.append(stop)
        if self.locks and self.locks.waiting and not answers:
            answers += self.locks.answers()
        return answers

    def claim(self, lane: str, worker: str, sizer: BatchSizer, slots: int) -> list[Assignment]:
        """Claim the best ready task and, if it is quick, a share of the quick ones behind it."""
        if not self.has_ready:
            return []
        ready, nodes, driver = self._next_offers(), self.state.nodes, self.driver
        first = driver.scheduler.assignment(nodes[heapq.heappop(ready)[1]])
        while first.rates and self._is_throttled(first.task, first.rates):
            if not (ready := self._next_offers()):
                return []
            first = driver.scheduler.assignment(nodes[heapq.heappop(ready)[1]])
        assignments, tasks = [first], [first.task]
        if first.spec.resources:
            self._resources.take(lane, first.spec.resources)
        if first.kind in sizer.quick_kinds:
            free_slots = max(1, slots - len(self.state.claims))
            for _ in range(min(len(ready), sizer.share(len(ready) + 1, free_slots) - 1)):
                assignment = driver.scheduler.assignment(nodes[ready[0][1]])
                if assignment.kind not in sizer.quick_kinds:
                    break
                assignments.append(assignment)
                tasks.append(heapq.heappop(ready)[1])
        elif first.kind == LOCKED:
            self.holding_locks.add(first.task)
        self._announce(lane, worker, tasks)
        return assignments

    def best_offer(self) -> Assignment:
        """Return what `claim` would look at first."""
        return self.driver.scheduler.assignment(self.state.nodes[self._next_offers()[0][1]])

    def claim_alike(self, lane: str, worker: str, first: Assignment, room: int) -> list[Assignment]:
        """Claim tasks to run beside `first`. `lua/shared/sharing.lua` has the same rule."""
        ready = self._resources.offers_to_share(self._ready, first.spec.resources)
        taken: list[Assignment] = []
        passed: Offers = []
        if not ready or ready[0][0] < best_score(first.spec.priority):
            return []
        while ready and len(taken) < room and len(passed) <= MOST_PASSED_OVER:
            node = self.state.nodes[(offer := heapq.heappop(ready))[1]]
            found = self.driver.scheduler.assignment(node) if node.task.spec.per_slot else None
            if found is None or found.kind != first.kind:
                passed.append(offer)
            elif not (found.rates and self._is_throttled(found.task, found.rates)):
                taken.append(found)
        for offer in passed:
            heapq.heappush(ready, offer)
        if taken:
            self._announce(lane, worker, [assignment.task for assignment in taken])
        return taken

    def _announce(self, lane: str, worker: str, tasks: list[int]) -> None:
        driver, now = self.driver, time()
        driver.apply(now, events.Claimed(lane, worker, tasks, "", self.code))
        if driver.observer.has_hooks or self.state.has_rates:  # A start admits the next in line.
            driver.act(self, now)

    def _is_throttled(self, task: int, rates: list[Rate]) -> bool:
        """Count a task's start against its rates, or give it back if they allow none yet."""
        self.locks = self.locks or self._open_locks()
        if (later := self.locks.take_start(rates)) is not None:
            self.apply(events.Throttled([task], [later]))
        return later is not None
