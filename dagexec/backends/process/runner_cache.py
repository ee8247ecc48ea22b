"""The runners of a pool that have no task just now, and the forking of more."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from dagexec.backends.process.handles import TemplateHandle
from dagexec.backends.process.runner_handle import RunnerHandle
from dagexec.backends.process.template_cache import CodeVersion, TemplateCache
from dagexec.backends.process.wire import Variables
from dagexec.runtime.host import RunContext

_SPARE_RUNNERS = 8
_REMEMBERED_RUNS = 10_000


class RunnerKey(NamedTuple):
    """What tasks must have in common to share a runner."""

    version: CodeVersion
    user: str
    account: str | None
    env: Variables
    devices: tuple[str, ...] = ()


class RunnerCache:
    """Any thread may call any method."""

    def __init__(self, templates: TemplateCache) -> None:
        self.version = CodeVersion()
        """The code that new runs get."""
        self._templates = templates
        self._lock = threading.Lock()
        self._idle: list[tuple[RunnerKey, RunnerHandle]] = []
        """Least recently used first."""
        self._leaving: list[RunnerHandle] = []
        """Idle runners that were asked to exit, and that no task waits for."""
        self._busy = self._most_busy = 0
        self._versions: dict[tuple[str, int], CodeVersion] = {}
        self._is_closed = False

    def version_for(self, run_context: RunContext) -> CodeVersion:
        """The code that a run got when it first came here, or first after it was retried."""
        run = run_context.run, run_context.generation
        with self._lock:
            version = self._versions[run] = self._versions.pop(run, self.version)
            if len(self._versions) > _REMEMBERED_RUNS:
                del self._versions[next(iter(self._versions))]
        return version

    def take_idle(self, key: RunnerKey, *, fresh: bool) -> RunnerHandle | None:
        """Return an idle runner. If there is none, the caller must go on to `take_new`."""
        with self._lock:
            self._busy += 1
            if self._busy > self._most_busy:
                self._most_busy = self._busy
            runner = self._take_idle(key, fresh)
        if key.devices:
            self._clear_devices(key.devices)
        return runner

    def take_new(
        self, key: RunnerKey, module: str | None, gives_up: Callable[[], bool]
    ) -> RunnerHandle:
        """Fork a runner, which has `module` imported if that can be shared."""
        try:
            template = self._templates.take(key.version, key.account, key.env, module, gives_up)
            return self._fork(key, template)
        except BaseException:
            with self._lock:
                self._busy -= 1
            raise

    def give_back(self, key: RunnerKey, runner: RunnerHandle, *, is_spent: bool) -> None:
        """Keep a runner for later; or if it is spent, return once nothing is left of it."""
        if not is_spent:
            self._keep(key, runner, was_busy=True)
            return
        try:
            runner.ask_to_exit()
            self._fork_successors(key, runner.template)
            self._close(runner)
        finally:
            with self._lock:
                self._busy -= 1

    def forget(self, version: CodeVersion) -> None:
        """End the idle runners of a version that no task will want again."""
        with self._lock:
            runners = [runner for key, runner in self._idle if key.version is version]
            self._idle = [pair for pair in self._idle if pair[0].version is not version]
        self._close_all(runners)

    def close(self) -> None:
        """End the idle runners, and any other when it is given back."""
        with self._lock:
            self._is_closed = True
            runners = [*self._leaving, *(runner for _, runner in self._idle)]
            self._idle, self._leaving = [], []
        self._close_all(runners)

    def _clear_devices(self, devices: tuple[str, ...]) -> None:
        """End the idle runners that have had these GPUs, since they may still hold their memory."""
        with self._lock:
            over = [it for key, it in self._idle if it.is_used and set(key.devices) & set(devices)]
            self._idle = [pair for pair in self._idle if pair[1] not in over]
        self._close_all(over)

    def _close_all(self, runners: list[RunnerHandle]) -> None:
        for runner in runners:
            runner.ask_to_exit()
        for runner in runners:
            self._close(runner)

    def _take_idle(self, key: RunnerKey, fresh: bool) -> RunnerHandle | None:
        """Take the warmest runner; or else the unused one that has had longest to start."""
        chosen = None
        for position in range(len(self._idle) - 1, -1, -1):
            found, runner = self._idle[position]
            # One that died after a batch takes no turn, but an unused one would get the blame.
            if found == key and not (fresh if runner.is_used else runner.has_died):
                chosen = position
                if runner.is_used:
                    break
        return None if chosen is None else self._idle.pop(chosen)[1]

    def _fork_successors(self, key: RunnerKey, template: TemplateHandle) -> None:
        """Fork a runner for one that is ending, and keep a spare, so the next waits for neither."""
        with self._lock:
            has_spare = any(found == key and not it.is_used for found, it in self._idle)
        for _ in range(1 if has_spare else 2):
            if self._templates.take_again(template):
                with suppress(OSError):
                    self._keep(key, self._fork(key, template))

    def _keep(self, key: RunnerKey, runner: RunnerHandle, *, was_busy: bool = False) -> None:
        """Add a runner to the idle ones, which may push out the oldest."""
        with self._lock:
            self._busy -= was_busy
            if self._is_closed:
                over = [runner]
            else:
                self._idle.append((key, runner))
                if len(self._idle) + self._busy <= self._most_busy + _SPARE_RUNNERS:
                    return
                over, self._leaving = self._leaving, [self._idle.pop(0)[1]]
                self._leaving[0].ask_to_exit()
        for each in over:
            self._close(each)

    def _fork(self, key: RunnerKey, template: TemplateHandle) -> RunnerHandle:
        templates = self._templates
        try:
            return RunnerHandle(template, key.account, dict(key.env), templates.scratch_path())
        except BaseException:
            templates.release(template)
            raise

    def _close(self, runner: RunnerHandle) -> None:
        runner.close()
        self._templates.release(runner.template)
