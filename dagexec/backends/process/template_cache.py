"""Choosing the template to fork a runner from, and keeping a few of them."""

import os
import tempfile
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from dagexec.backends.process import wire
from dagexec.backends.process.handles import KeeperHandle, TemplateHandle
from dagexec.backends.process.launch import READ_AT_START, Launch, Permits
from dagexec.backends.process.source_files import Source
from dagexec.backends.process.wire import Variables

_KEPT_TEMPLATES = 8
_COUNTED_ENVIRONMENTS = 1000
_LOOK_SECONDS = 0.05


@dataclass(frozen=True, eq=False)
class CodeVersion:
    """The user's source files at one time."""

    sources: dict[str, Source] = field(default_factory=dict)
    build: str = ""
    """A digest of all the sources."""
    folder: str | None = None
    """For shipped code, where its tasks start."""
    path: tuple[str, ...] = ()
    """For shipped code, what it imports from, in place of the worker's folder."""


class _Key(NamedTuple):
    version: CodeVersion
    account: str | None
    env: Variables
    modules: tuple[str, ...]
    stop: int | None = None


class GaveUp(Exception):
    """The caller stopped waiting for a template's imports."""


class TemplateCache:
    """Any thread may call any method. Each template that is taken must be released."""

    def __init__(self, launch: Launch) -> None:
        self.scratch = os.path.join(tempfile.gettempdir(), f"dagexec-{os.urandom(6).hex()}-")
        """How the paths of runners' scratch folders start."""
        self._launch = launch
        self._lock = threading.Lock()
        self._keepers: list[KeeperHandle] = []
        """The last is in use. Any others were killed."""
        self._templates: dict[_Key, TemplateHandle] = {}
        """Least recently used first."""
        self._requests: Counter[_Key] = Counter()
        self._is_closed = False

    def scratch_path(self) -> str:
        """Return a path for a new folder, which the keeper removes at the latest when it ends."""
        return self.scratch + os.urandom(8).hex()

    def preload(self, version: CodeVersion, gives_up: Callable[[], bool]) -> list[str]:
        """Import the modules to preload, and return why any could not be."""
        key = _Key(version, None, (), self._launch.preload)
        template = self._ready(key, gives_up)
        if template.profile is None:
            problems = [f"importing killed the process: {template.last_words()}"]
        else:
            problems = template.profile.problems
        if problems or self._launch.accounts.as_submitter:
            self._forget(template)
        self.release(template)
        return problems

    def take(
        self,
        version: CodeVersion,
        account: str | None,
        env: Variables,
        module: str | None,
        gives_up: Callable[[], bool],
    ) -> TemplateHandle:
        """Return the template that has imported the most that a runner with `env` can use."""
        early = tuple(pair for pair in env if pair[0].startswith(READ_AT_START))
        key = _Key(version, account, early, () if version.folder else self._launch.preload)
        if module is not None and not self._has_imported(key, module):
            key = key._replace(modules=(*key.modules, module))
        while True:
            template = self._ready(key, gives_up)
            profile = template.profile
            unset = [pair for pair in env if pair not in key.env]
            stop = 0 if profile is None else profile.stop_for([name for name, _ in unset])
            if profile is not None and stop is None:
                return template
            last_words = template.last_words() if profile is None else ""
            self.release(template)
            if key.stop == 0:
                raise OSError(last_words)
            if profile is not None and key.stop is None:
                read = tuple(it for it in unset if profile.stop_for([it[0]]) is not None)
                own = key._replace(env=key.env + read)
                if profile.shareable_until is None and self._is_wanted_again(own):
                    key = own
                    continue
            key = key._replace(stop=stop if key.stop is None else min(stop or 0, key.stop - 1))

    def take_again(self, template: TemplateHandle) -> bool:
        """Take a template if it is still in the cache, and its runners need import nothing."""
        with self._lock:
            is_whole = any(
                it is template and key.stop is None for key, it in self._templates.items()
            )
            if self._is_closed or not is_whole or template.has_died:
                return False
            template.users += 1
            return True

    def release(self, template: TemplateHandle) -> None:
        """Give back a template. It ends if it has left the cache and has no other user."""
        with self._lock:
            template.users -= 1
            is_over = not template.users
        if is_over:
            template.close()

    def forget(self, version: CodeVersion) -> None:
        """Drop the templates of a version that no task will want again."""
        with self._lock:
            templates = [it for key, it in self._templates.items() if key.version is version]
        for template in templates:
            self._forget(template)

    def kill(self) -> None:
        """Have the keeper kill everything, and start nothing more."""
        with self._lock:
            self._is_closed = True
            keepers = list(self._keepers)
        for keeper in keepers:
            keeper.close()

    def close(self) -> None:
        """End every template, and the keeper."""
        with self._lock:
            self._is_closed = True
            templates, self._templates = self._templates, {}
        for template in templates.values():
            self.release(template)
        self.kill()

    def _has_imported(self, key: _Key, module: str) -> bool:
        with self._lock:
            template = self._templates.get(key)
        profile = template and template.profile
        return module in key.modules or bool(profile and module in profile.modules)

    def _is_wanted_again(self, key: _Key) -> bool:
        """Count a request. Values that only one runner needs are not worth a template."""
        with self._lock:
            if len(self._requests) > _COUNTED_ENVIRONMENTS:
                self._requests.clear()
            self._requests[key] += 1
            return self._requests[key] > 1

    def _ready(self, key: _Key, gives_up: Callable[[], bool]) -> TemplateHandle:
        """Take the template for a key, once its imports are over or it has died."""
        template = self._take(key)
        while not template.wait_for_imports(_LOOK_SECONDS):
            if gives_up():
                self._forget(template)  # It may hang for good, and a retry should start afresh.
                self.release(template)
                raise GaveUp
        return template

    def _take(self, key: _Key) -> TemplateHandle:
        dropped = []
        with self._lock:
            if self._is_closed:
                raise OSError("the worker is stopping")
            template = self._templates.get(key)
            if template is None or template.has_died:
                dropped += [template] if template else []
                template = self._start(key)
            self._templates.pop(key, None)
            self._templates[key] = template
            template.users += 1
            if len(self._templates) > _KEPT_TEMPLATES:
                dropped.append(self._templates.pop(next(iter(self._templates))))
        for each in dropped:
            self.release(each)
        return template

    def _forget(self, template: TemplateHandle) -> None:
        with self._lock:
            keys = [key for key, each in self._templates.items() if each is template]
            for key in keys:
                del self._templates[key]
        if keys:
            self.release(template)

    def _start(self, key: _Key) -> TemplateHandle:
        launch, folder = self._launch, key.version.folder
        if not self._keepers or not self._keepers[-1].is_alive:
            self._keepers.append(KeeperHandle(launch, self.scratch))
        setup = wire.TemplateSetup(
            [*key.version.path, *launch.installed_path()] if folder else launch.path,
            key.modules,
            key.stop,
            key.version.sources,
            Permits() if folder else launch.permits,
            launch.log_level,
            launch.max_tasks_per_slot,
            launch.max_memory_per_slot,
            folder,
        )
        identity = wire.Identity(key.account, dict(key.env))
        return TemplateHandle(self._keepers[-1], identity, setup)
