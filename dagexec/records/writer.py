"""Turning what has changed in a run's state into what its store must write."""

from bisect import bisect_left
from collections import Counter

from msgspec.structs import asdict, replace

from dagexec.model.refs import ValueBuffer
from dagexec.model.specs import Settings, TaskSpec
from dagexec.records import layout, pages
from dagexec.records.codec import INLINE_BYTES, in_full, pack
from dagexec.records.layout import Changes
from dagexec.records.outlines import store_outline
from dagexec.records.pages import PAGE
from dagexec.records.reader import StoredState
from dagexec.scheduler.ancestry import subtree_spans
from dagexec.scheduler.state import RunState

_CHUNK_OVERHEAD = 150
"""Bytes that a store spends on a chunk besides its content."""
_FEW = 3
"""Waves and pages. A search for an ancestor through so few is quick anyway."""
_FEWEST_TO_MERGE = 16
_LEAST_TO_MERGE = 48 * 1024


class RunWriter:
    """Makes the commits of one run. If one is not stored, the run must be read again."""

    def __init__(self, state: RunState) -> None:
        self.values = ValueBuffer()
        self.commit, self._defined = 0, 0
        self._waves_key: str | None = None
        if isinstance(state, StoredState):
            self.commit, self._defined, self._waves_key = state.commit, state.size, state.waves_key
        self.state = state
        self._checkpoint = b""
        self._subtrees: list[int] = []
        self._chunks: Counter[int] = Counter()
        self._added: Counter[int] = Counter()
        self._merged: Counter[int] = Counter()
        """For each page: chunks and bytes since its records were last merged, and bytes then."""

    @property
    def has_changes(self) -> bool:
        """Whether anything has changed since the last commit."""
        state = self.state
        if state.changed or self.values.unsaved:
            return True
        return self._checkpoint != layout.encode_checkpoint(self.commit, self._waves_key, state)

    def settings(self) -> bytes:
        """Return the run's settings as they are stored. Call it before the first `changes`."""
        data = pack(in_full(self.state.settings))
        return data if len(data) <= INLINE_BYTES else pack(self.values.put(data))

    def changes(self) -> Changes:
        """Return the next commit."""
        state = self.state
        self.commit += 1
        if self.commit == 1 and state.declared > PAGE:  # A single page is its own index.
            self._store_indexes()
        state.changed.update(range(self._defined, state.size))
        changed, state.changed = sorted(state.changed), set()
        changes = Changes(self.commit, b"", {}, [], [], [])
        while changed:
            page = changed[-1] // PAGE
            start = bisect_left(changed, page * PAGE)
            self._add_page(changes, page, changed[start:])
            del changed[start:]
        self._defined, self._subtrees = state.size, []
        changes.checkpoint = layout.encode_checkpoint(self.commit, self._waves_key, state)
        self._checkpoint = changes.checkpoint
        changes.values = self.values.take()
        return changes

    def _add_page(self, changes: Changes, page: int, changed: list[int]) -> None:
        state, commit, node_at = self.state, self.commit, self.state.nodes.__getitem__
        whole = range(page * PAGE, min(state.size, (page + 1) * PAGE))
        if whole.stop > self._defined:  # First, since a record may name its task's members.
            new = list(map(node_at, range(max(whole.start, self._defined), whole.stop)))
            subtrees = self._subtrees[whole.start : whole.stop]
            chunk = pages.encode_definitions(new, commit, self.values, subtrees)
            changes.chunks.append((layout.position(page, commit, defines=True), chunk))
        merges = self._is_worth_merging(page)
        nodes = list(map(node_at, whole if merges else changed))
        chunk, size = pages.encode_records(nodes, commit, self.values, replaces_page=merges)
        place = layout.position(page, commit, defines=False)
        changes.chunks.append((place, chunk))
        if merges:
            changes.outdated.append((place - commit, place - 1))
            self._chunks[page], self._added[page], self._merged[page] = 0, 0, size
        else:
            self._chunks[page] += 1
            self._added[page] += size + _CHUNK_OVERHEAD
        version = commit.to_bytes(layout.VERSION_BYTES)
        changes.phases.append((page, version + state.phases[whole.start : whole.stop]))

    def _is_worth_merging(self, page: int) -> bool:
        """Whether a page's chunks outweigh one that replaced them, which keeps the cost linear."""
        if self._chunks[page] < _FEWEST_TO_MERGE:
            return False
        return self._added[page] > max(_LEAST_TO_MERGE, self._merged[page])

    def _store_indexes(self) -> None:
        state, count = self.state, layout.page_count(self.state.declared)
        buckets: list[dict[str, int]] = [{} for _ in range(count)]
        for node in map(state.nodes.__getitem__, range(state.declared)):
            buckets[layout.id_bucket(node.task.id, count)][node.task.id] = node.index
        for number, bucket in enumerate(buckets):
            self.values.unsaved[layout.id_bucket_key(number)] = pack(bucket)
        self._waves_key = self.values.put(pack(state.waves))
        store_outline(state, self.values)
        if state.wave_count > _FEW and state.declared > _FEW * PAGE:
            self._subtrees = subtree_spans(state) + [0] * (state.size - state.declared)


def fingerprint(state: RunState) -> str:
    """Return a digest of a run's workflow, which is the same however the run is stored."""
    from hashlib import sha256

    values = ValueBuffer()  # So that a value which many tasks share is hashed once.
    specs: dict[int, bytes] = {}
    digest = sha256(pack(_chosen(state.settings)))
    for node in map(state.nodes.__getitem__, range(state.declared)):
        task = node.task
        if id(task.spec) not in specs:
            spec = replace(task.spec, named_needs=None)
            specs[id(task.spec)] = values.shorten(pack(_chosen(spec)))
        args = {name: values.shorten(ref) for name, ref in (task.args or {}).items()}
        items = task.for_each if isinstance(task.for_each, str) else values.shorten(task.for_each)
        digest.update(pack((task.id, specs[id(task.spec)], node.parents, args, task.inputs, items)))
    return digest.hexdigest()


def _chosen(options: Settings | TaskSpec) -> dict[str, object]:
    """Return the options that differ from their defaults, so that a new option changes nothing."""
    defaults = asdict(type(options)())
    return {
        name: _chosen(value) if isinstance(value, TaskSpec) else value
        for name, value in asdict(options).items()
        if value != defaults[name]
    }
