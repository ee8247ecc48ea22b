"""The task processes of one worker or one local run."""

import time
from collections.abc import Callable

from dagexec.backends.machine import raise_open_file_limit
from dagexec.backends.process import fingerprints, source_files
from dagexec.backends.process.launch import Launch
from dagexec.backends.process.runner_cache import RunnerCache
from dagexec.backends.process.slot import ProcessSlot
from dagexec.backends.process.template_cache import CodeVersion, GaveUp, TemplateCache
from dagexec.runtime.masking import Masker

_LOOK_SECONDS = 1.0


class RunnerPool:
    """Makes slots, which share its templates and idle runners. Any thread may call any method."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self._templates = TemplateCache(launch)
        self._runners = RunnerCache(self._templates)
        self.version_for = self._runners.version_for
        self.scratch_path = self._templates.scratch_path
        self._slots: list[ProcessSlot] = []
        self._stamps: dict[str, source_files.Stamp] = {}

    def start(self) -> list[str]:
        """Import the modules to preload, and return why any could not be."""
        return self._load(lambda: False)

    def reload(self) -> list[str]:
        """Import the code as it is now, for runs that come later. With problems, keep the old."""
        next_look = time.monotonic() + _LOOK_SECONDS

        def is_edited_again() -> bool:
            """The edit may be the cure for an import that hangs."""
            nonlocal next_look
            if time.monotonic() < next_look:
                return False
            next_look = time.monotonic() + _LOOK_SECONDS
            return self.code_changed()

        try:
            return self._load(is_edited_again)
        except GaveUp:
            return ["it was edited again before its import had ended"]

    @property
    def build(self) -> str:
        """A digest of the source files that new runs get."""
        return self._runners.version.build

    def forget(self, version: CodeVersion) -> None:
        """End the processes of a version that no task is using, or will use."""
        self._runners.forget(version)
        self._templates.forget(version)

    def code_changed(self) -> bool:
        """Whether any of the user's source files has changed since the last import."""
        return self._find_sources() != self._stamps

    def slot(self) -> ProcessSlot:
        """Make a slot, which starts no process until it is given a task."""
        self._slots.append(slot := ProcessSlot(self.launch, self._runners))
        raise_open_file_limit(len(self._slots))
        return slot

    def kill(self) -> None:
        """Kill every process at once, busy or not, and return when they are gone."""
        self._templates.kill()

    def close(self) -> None:
        """End every process. Idle runners close their providers first; busy ones are killed."""
        self._runners.close()
        self._templates.close()
        for slot in self._slots:
            slot.close()

    def _load(self, gives_up: Callable[[], bool]) -> list[str]:
        launch = self.launch
        self._stamps = stamps = self._find_sources()
        files = source_files.read(stamps, public_only=launch.accounts.as_submitter)
        version = CodeVersion(files, fingerprints.of_everything(files))
        problems = self._templates.preload(version, gives_up)
        if not problems:
            self._runners.version = version
        return list(map(Masker(launch.environment, launch.secrets).mask_text, problems))

    def _find_sources(self) -> dict[str, source_files.Stamp]:
        launch = self.launch
        return source_files.stamps(launch.preload, launch.path) if launch.preload else {}
