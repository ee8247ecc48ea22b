"""Attempts of cached tasks: reuse an earlier success, or run and offer this one."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from time import time
from typing import NamedTuple

from dagexec.model.events import CacheEntry, Outcome
from dagexec.records.cache import LookUp
from dagexec.runtime.cache import entries
from dagexec.runtime.cache.errors import NotCacheable
from dagexec.runtime.cache.files import Listed, Stamp
from dagexec.runtime.cache.keys import CodeDigests, KeyMaker
from dagexec.runtime.host import Host
from dagexec.runtime.problems import describe
from dagexec.scheduler.assignments import Assignment


class _Key(NamedTuple):
    digest: bytes
    listed: Listed | None
    of_files: bytes


class CachedAttempts:
    """One host's use of the cache. Nothing that goes wrong here fails a task: it just runs."""

    def __init__(
        self,
        host: Host,
        folder: str,
        perform: Callable[[Assignment], Outcome],
        look_up: LookUp,
        note: Callable[[str], None],
    ) -> None:
        """Tasks start in `folder`, and `note` adds a line to the running one's log."""
        self._host, self._folder = host, folder
        self._perform, self._look_up, self._note = perform, look_up, note
        self._code = CodeDigests(folder)
        self._maker = KeyMaker(host, look_up, folder, self._code)
        self._batch: Sequence[Assignment] = ()
        self._found: dict[int, bytes | None] = {}
        """The entries of the batch's tasks that have been looked up."""
        self._stamps: dict[Listed, dict[str, Stamp]] = {}
        """The files that functions have run with here."""

    def begin(self, batch: Sequence[Assignment]) -> bool:
        """Take up assignments. Returns False if they need a new process.

        They do if a listed file has changed since a function ran here, which may have kept it.
        """
        if self._maker.run_context is not self._host.run_context:
            self._maker = KeyMaker(self._host, self._look_up, self._folder, self._code)
        self._batch, self._found = batch, {}
        with suppress(Exception):
            wanted = set(map(self._maker.listed, batch)) if self._stamps else set()
            return all(it.stamps() == self._stamps[it] for it in self._stamps.keys() & wanted)
        return True

    def perform(self, assignment: Assignment) -> Outcome:
        """Return the outcome of one of the batch's attempts. Nothing is raised."""
        outcome = Outcome(assignment.task, assignment.attempt, time(), 0.0, cached=True)
        key = None
        try:
            if not assignment.no_cache and self._reuse(assignment, outcome):
                return self._finish(outcome)
            key = self._key_to_run_with(assignment)
        except BaseException as error:  # An import may raise anything.
            self._decline(assignment, error)
        if self._host.is_told(assignment):
            return self._finish(Outcome(outcome.task, outcome.attempt, time(), 0, ending="stopped"))
        self._host.context_uses = set()
        outcome = self._perform(assignment)
        if key is not None and outcome.error is None and outcome.ending == "done":
            try:
                outcome.cache_entries = [self._entry(assignment, key, outcome)]
            except Exception as error:
                self._decline(assignment, error)
        return self._finish(outcome)

    def _reuse(self, assignment: Assignment, outcome: Outcome) -> bool:
        if assignment.task not in self._found:
            # How long the store takes says nothing about how many such tasks fit in a batch.
            outcome.started += self._look_ahead(assignment)
        data = self._found.pop(assignment.task)
        with suppress(Exception):  # An object is missing, say.
            return bool(
                data and entries.restore(data, outcome, assignment, self._host, self._folder)
            )
        return False

    def _look_ahead(self, first: Assignment) -> float:
        """Look up a task together with the later ones that are like it. Returns the wait."""
        files: dict[Listed, bytes] = {}
        keys = {first.task: self._key(first, files).digest}
        tasks = [each.task for each in self._batch]
        with suppress(Exception):  # Its own turn will say why.
            for each in self._batch[tasks.index(first.task) + 1 :]:
                if each.spec.cache and each.spec.call == first.spec.call:
                    keys[each.task] = self._key(each, files).digest
        asked = time()
        self._found.update(zip(keys, self._look_up(list(keys.values())), strict=False))
        return time() - asked

    def _key(self, assignment: Assignment, files: dict[Listed, bytes]) -> _Key:
        key = self._maker.key(assignment)
        if (listed := self._maker.listed(assignment)) is None:
            return _Key(key, None, b"")
        if listed not in files:
            files[listed] = listed.digest()
        return _Key(sha256(key + files[listed]).digest(), listed, files[listed])

    def _key_to_run_with(self, assignment: Assignment) -> _Key:
        """Return the key as it is now, since a file may have changed since the look-up."""
        if listed := self._maker.listed(assignment):
            if assignment.spec.run is None and not self._host.shares_process:
                self._stamps.setdefault(listed, listed.stamps())
            if unmatched := listed.unmatched():  # If it is misspelt, no edit would be noticed.
                raise NotCacheable(f"no file matches {unmatched[0]!r}")
        return self._key(assignment, {})

    def _entry(self, assignment: Assignment, key: _Key, outcome: Outcome) -> CacheEntry:
        if uses := self._host.context_uses:
            raise NotCacheable(f"it used ctx.{max(uses)}")
        if key.listed and key.listed.digest() != key.of_files:
            raise NotCacheable("its listed files changed while it ran")
        assert assignment.spec.cache is not None
        data = entries.save(outcome, assignment, self._host, self._folder)
        return CacheEntry(key.digest, data, assignment.spec.cache.ttl)

    def _decline(self, assignment: Assignment, error: BaseException) -> None:
        why = error if isinstance(error, NotCacheable) else describe(error, assignment.spec.secrets)
        self._note(f"not cached: {why}")

    def _finish(self, outcome: Outcome) -> Outcome:
        if digests := self._maker.inputs.take_entries():
            outcome.cache_entries = digests + (outcome.cache_entries or [])
        if self._host.objects.is_used:
            self._host.finish_with_objects()
        outcome.finished = time()
        return outcome
