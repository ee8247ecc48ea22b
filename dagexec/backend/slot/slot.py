"""One slot: keeps a runner going, and has it carry out orders."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from dagexec.attempt.host import Brief
from dagexec.attempt.problems import Problem, describe
from dagexec.backend.desk import Desk
from dagexec.backend.slot import wire
from dagexec.backend.slot.accounts import AccountRule
from dagexec.backend.slot.child import Child, Launch
from dagexec.backend.slot.watch import Watch
from dagexec.schedule.commands import Order
from dagexec.schedule.events import TaskError
from dagexec.store.records import Report

_KEPT_RUNNERS = 4
_OWN_ACCOUNT = AccountRule()


class ProcessSlot:
    """Used by one thread at a time."""

    def __init__(self, launch: Launch, accounts: AccountRule = _OWN_ACCOUNT) -> None:
        self._launch = launch
        self._accounts = accounts
        self._children: dict[str | None, Child] = {}
        """By account, least recently used first."""
        self._errands = ThreadPoolExecutor(1, "dagexec-errand")

    def warm_up(self) -> None:
        """Start a runner now, so that the first task does not wait for it."""
        if not self._accounts.as_submitter:
            with suppress(OSError):
                self._child(None)

    def perform(self, brief: Brief, orders: list[Order], desk: Desk) -> Report:
        """Run orders one after the other. When this returns, none of their processes is left."""
        first = orders[0]
        try:
            account = self._accounts.account_for(brief.user, first.recipe.run_as)
            child = self._child(account)
        except Problem as problem:
            return Report.refusing(orders, describe(problem), problem.ending)
        except OSError as error:
            lost = TaskError("worker_lost", f"cannot start a process: {error}")
            return Report.refusing(orders, lost, "lost")
        watch = Watch(child, orders, desk, self._errands.submit, self._launch.environment)
        try:
            return watch.run(brief)
        except BaseException:
            child.kill()
            watch.child_is_spent = True
            raise
        finally:
            if watch.child_is_spent:
                self._children.pop(account).close()

    def close(self) -> None:
        while self._children:
            self._children.popitem()[1].close()
        self._errands.shutdown(wait=False)

    def _child(self, account: str | None) -> Child:
        child = self._children.pop(account, None)
        if len(self._children) >= _KEPT_RUNNERS:
            self._children.pop(next(iter(self._children))).close()
        child = self._children[account] = child or Child(self._launch, account)
        return child


def preload_problems(launch: Launch) -> list[str]:
    """Start a runner only to see whether it can import its modules."""
    child, printed = Child(launch, None), b""
    try:
        while True:
            is_dead = child.wait(1, "output")
            printed = (printed + child.output())[-2000:]
            for message in child.messages():
                if isinstance(message, wire.Ready):
                    child.is_ready = True
                    return message.problems
            if is_dead:
                return [f"importing killed the process: {printed.decode(errors='replace')}"]
    finally:
        child.close()
