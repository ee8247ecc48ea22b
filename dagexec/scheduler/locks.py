"""The lock rule: who among the requests in line may be granted.

A request asks for all of a task's or a run's locks and pools at once. It may be granted when its
paths conflict with no holder or earlier waiter, and its weight plus theirs fits each pool.

A task of a run that has a request of its own stands at that request's place in line and ignores
it. Otherwise it could wait behind someone who is waiting for its run. The same goes for a task of a
sub-workflow that has one.
"""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Literal, TypeAlias

from msgspec import Struct

from dagexec.model.events import WHOLE_RUN
from dagexec.model.names import lock_path
from dagexec.model.policies import Pools, capacity_of
from dagexec.model.specs import Settings, TaskSpec

RequestState: TypeAlias = Literal["waiting", "granted", "claimed", "asleep"]
_Line: TypeAlias = tuple[str, str]
_Rank: TypeAlias = tuple[bool, int, int, int, str]

# A lock on `a/b` is also noted on `a`, as "something below is held".
_CONFLICTS = {
    "alone": ("alone", "shared", "alone below", "shared below"),
    "shared": ("alone", "alone below"),
    "alone below": ("alone", "shared"),
    "shared below": ("alone",),
}


class LockRequest(Struct, array_like=True):
    """One request. The scheduler says what it asks for; the store numbers it."""

    locks: tuple[str, ...] = ()
    shared_locks: tuple[str, ...] = ()
    uses: dict[str, tuple[int, int]] = {}
    """For each pool, the weight asked for and the capacity that this request declares."""
    task: int = WHOLE_RUN
    name: str = ""
    queue: str = ""
    run: str = ""
    number: int = 0
    place: int = 0
    """The place of the request that encloses it if there is one, else its own number."""
    state: RequestState = "waiting"
    """One that is `asleep` keeps its number but blocks nobody: no one is there to use it."""
    within: tuple[int, ...] = ()
    """The sub-workflows around its task that hold locks, innermost first."""

    def add(self, holder: TaskSpec | Settings, pools: Pools, fill: Callable[[str], str]) -> None:
        """Ask also for what a task's or a workflow's options name, with the names filled in."""
        if unknown := holder.uses.keys() - pools.keys():
            raise ValueError(f"pool {min(unknown)!r} is not declared under 'pools'")
        self.locks += tuple(lock_path(fill(name)) for name in holder.locks)
        self.shared_locks += tuple(lock_path(fill(name)) for name in holder.shared_locks)
        for pool, weight in holder.uses.items():
            if capacity := capacity_of(pools[pool]):
                self.uses[fill(pool)] = weight, capacity

    @property
    def id(self) -> str:
        return request_id(self.run, self.task)

    @property
    def holds(self) -> bool:
        return self.state in ("granted", "claimed")

    @property
    def encloses(self) -> bool:
        """Whether it is a run's or a sub-workflow's, whose tasks may ask for more."""
        return self.task == WHOLE_RUN or not self.queue

    @property
    def enclosing(self) -> list[str]:
        """The ids of the requests that may be held on its behalf."""
        return [request_id(self.run, task) for task in (*self.within, WHOLE_RUN)]

    def __str__(self) -> str:
        return f"run {self.run}" + (f" task {self.name}" if self.task != WHOLE_RUN else "")


def request_id(run: str, task: int) -> str:
    return f"{run}:{task}"


class Obstacle(Struct):
    """Why a request cannot be granted yet."""

    kind: Literal["lock", "pool"]
    name: str
    first: LockRequest
    """The first in its way: a holder, if there is one."""
    nearest: LockRequest
    ahead: int
    """How many holders and waiters are in its way there."""


class LockTable:
    """Every request, arranged so that checking or removing one does not scan the others."""

    def __init__(self) -> None:
        self.requests: dict[str, LockRequest] = {}
        self._lines: dict[_Line, list[_Rank]] = defaultdict(list)
        self._to_check: set[str] = set()
        self._watchers: dict[str, set[str]] = defaultdict(set)
        """For a request, the waiters that it is nearest in the way of."""

    def put(self, request: LockRequest) -> None:
        """Add a request, or note its new state."""
        old = self.requests.get(request.id)
        if old is not None and old.number == request.number and request.holds:
            self._leave_lines(old)  # Whoever it was in the way of, it still is.
        else:
            self.remove(request.id)
        self.requests[request.id] = request
        if request.state != "asleep":
            for line in _lines_of(request):
                insort(self._lines[line], _rank(request))
        if request.state == "waiting":
            self._to_check.add(request.id)

    def remove(self, key: str) -> None:
        request = self.requests.pop(key, None)
        if request is not None:
            self._leave_lines(request)
            self._to_check |= self._watchers.pop(key, set())
            for pool in request.uses:
                self._to_check.update(self._front_of(pool))

    def grantable(self) -> list[LockRequest]:
        """The waiting requests that may all be granted now, in the order of the line."""
        free = []
        for key in self._to_check:
            request = self.requests.get(key)
            if request is None or request.state != "waiting":
                continue
            if (obstacle := self.obstacle(request)) is None:
                free.append(request)
            elif obstacle.kind == "lock":
                self._watchers[obstacle.nearest.id].add(key)
        self._to_check = {request.id for request in free}
        return sorted(free, key=_rank)

    def obstacle(self, request: LockRequest) -> Obstacle | None:
        """What stands in a waiting request's way, if anything does."""
        own = request.enclosing
        for name, mode in _lines_of(request):
            if mode == "pool":
                obstacle = self._pool_obstacle(request, name, own)
            else:
                obstacle = self._lock_obstacle(request, name, mode, own)
            if obstacle:
                return obstacle
        return None

    def _lock_obstacle(
        self, request: LockRequest, path: str, mode: str, own: list[str]
    ) -> Obstacle | None:
        ends: list[_Rank] = []
        total, enough = 0, len(own) + 1
        for other in _CONFLICTS[mode]:
            line = self._lines.get((path, other))
            if line and (ahead := bisect_left(line, _rank(request))):
                ends += line[: min(enough, ahead)] + line[max(0, ahead - enough) : ahead]
                total += ahead
        if others := [each for each in ends if each[-1] not in own]:
            first, nearest = self.requests[min(others)[-1]], self.requests[max(others)[-1]]
            return Obstacle("lock", path, first, nearest, total)
        return None

    def _pool_obstacle(self, request: LockRequest, pool: str, own: list[str]) -> Obstacle | None:
        line = self._lines.get((pool, "pool"), [])
        ahead = bisect_left(line, _rank(request))
        total, capacity = request.uses[pool]
        first = None
        for position in range(ahead):
            other = self.requests[line[position][-1]]
            if line[position][-1] not in own:
                first = first or other
                total += other.uses[pool][0]
                capacity = min(capacity, other.uses[pool][1])
                if total > capacity:
                    return Obstacle("pool", pool, first, other, ahead)
        return None

    def _front_of(self, pool: str) -> Iterator[str]:
        """The waiters near enough to the front of a pool's line that they might fit."""
        total, heaviest = 0, defaultdict[int, int](int)
        for is_waiting, *_, key in self._lines.get((pool, "pool"), ()):
            request = self.requests[key]
            if is_waiting:
                yield key
            weight, capacity = request.uses[pool]
            total += weight
            if request.encloses and request.holds:  # Its own tasks do not count this.
                depth = len(request.within) + (request.task != WHOLE_RUN)
                heaviest[depth] = max(heaviest[depth], weight)
            elif total - sum(heaviest.values()) >= capacity:
                return

    def _leave_lines(self, request: LockRequest) -> None:
        for key in _lines_of(request) if request.state != "asleep" else ():
            line = self._lines[key]
            del line[bisect_left(line, _rank(request))]
            if not line:
                del self._lines[key]


def _rank(request: LockRequest) -> _Rank:
    return not request.holds, request.place, -len(request.within), request.number, request.id


def _lines_of(request: LockRequest) -> dict[_Line, None]:
    lines: dict[_Line, None] = {}
    for paths, mode in ((request.locks, "alone"), (request.shared_locks, "shared")):
        for path in paths:
            lines[path, mode] = None
            while path := path.rpartition("/")[0]:
                lines[path, f"{mode} below"] = None
    return lines | {(pool, "pool"): None for pool in request.uses}
