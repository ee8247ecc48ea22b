"""What a run's tasks printed: a page in either direction, a search, or all of it.

A cursor is a byte's place in a run's log: its chunk's position, then its offset in that chunk.
"""

import codecs
import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from dagexec.records.codec import LogChunk
from dagexec.records.pages import PAGE
from dagexec.records.reader import RunReader
from dagexec.records.store import Store
from dagexec.scheduler.ancestry import lineage
from dagexec.server.read_budget import ReadBudget
from dagexec.server.tasks import find
from dagexec.service.output import Output, split_chunk, with_leads

_OFFSET_BITS = 22
END = 2**53 - 2**_OFFSET_BITS
"""A cursor past the end of any log."""

_MOST_PIECES = 2000
_READ_BYTES = 2**20
_MOST_CHUNKS_AT_ONCE = 256
_SEARCHED_BYTES = 2**22
_LONGEST_LINE = 2**16
_SEARCHED_PIECES = 10_000
_MOST_MATCHES = 200
_SHOWN_BYTES = 400
_CHUNKS_LOOKED_BACK = 8
_LONGEST_CHARACTER = 4
_LONGEST_CODE = 40
_CODES = rb"(?:\x1b\[[0-9;:]*[A-Za-z]){0,8}"
"""A terminal's codes, as for colours. A reader does not see them, so a search passes over them."""
_UNFINISHED_CODE = re.compile(rb"\x1b(?:\[[0-9;:]*)?\Z")

_decoder = codecs.getincrementaldecoder("utf-8")


class _Piece(NamedTuple):
    at: int
    """The cursor of its first byte."""
    task: int
    output: Output

    @property
    def source(self) -> tuple[int, int, str | None]:
        return self.task, self.output.attempt, self.output.stream

    @property
    def end(self) -> int:
        return self.at + len(self.output.data)

    def between(self, first: int, stop: int) -> "_Piece":
        """Return the part of it that lies between two cursors."""
        first = max(first, self.at)
        data = self.output.data[first - self.at : max(0, stop - self.at)]
        return _Piece(first, self.task, self.output._replace(data=data))


class _Read(NamedTuple):
    pieces: list[_Piece]
    """In the order in which they were printed."""
    cursor: int
    """Where to go on from, in the same direction."""
    is_last: bool


class RunLog:
    """The output of a whole run, or that of a task and its members."""

    def __init__(self, store: Store, run: str, task: str | None) -> None:
        self._store, self._reader = store, RunReader(store, run)
        state = self._reader.state
        self._wanted = wanted = None if task is None else find(state, task)
        # Decided before reading, so that nothing can be printed between the last page and the end.
        self._has_ended = bool(
            state.ending or self._reader.info.needs_retry or (wanted and wanted.settled)
        )
        self._only = wanted.index if wanted and wanted.expansion is None else None

    def after(self, start: int, size: int) -> dict[str, Any]:
        """Return about `size` bytes from a cursor on."""
        read = self._read(start, size, _MOST_PIECES)
        return self._page(read.pieces, start, read.cursor, is_last=read.is_last)

    def before(self, stop: int, size: int) -> dict[str, Any]:
        """Return about `size` bytes up to a cursor, or with `END` the latest."""
        read, is_tail = self._read(stop, size, _MOST_PIECES, backward=True), stop == END
        first = 0 if read.is_last else read.cursor
        if is_tail:
            stop = read.pieces[-1].end if read.pieces else first
        return self._page(read.pieces, first, stop, is_last=is_tail)

    def search(self, text: str, start: int) -> dict[str, Any]:
        """Return the lines with some text, in any case, among a few megabytes from a cursor on."""
        pattern, matches = _in_any_case(text), []
        read = self._read(start, _SEARCHED_BYTES, _SEARCHED_PIECES)
        for begun, piece in _whole_lines(read.pieces):
            head = begun.output.data if begun else b""
            data, end = head + piece.output.data, 0
            while found := pattern.search(data, end):
                if _UNFINISHED_CODE.search(data, found.start() - _LONGEST_CODE, found.start()):
                    end = found.start() + 1
                    continue
                first = data.rfind(b"\n", 0, found.start()) + 1
                end = data.find(b"\n", found.end() - 1) + 1 or len(data)
                shown = (
                    max(first, found.start() - _SHOWN_BYTES),
                    min(end, found.end() + _SHOWN_BYTES),
                )
                line = piece.output._replace(data=data[slice(*shown)].rstrip(b"\r\n"))
                at = begun.at if begun and not first else piece.at + first - len(head)
                matches.append(line.report() | {"at": at})
                if len(matches) >= _MOST_MATCHES and data.endswith(b"\n"):
                    return {"matches": matches, "next": piece.at + end - len(head), "more": True}
        return {"matches": matches, "next": read.cursor, "more": not read.is_last}

    def download(self, *, timestamps: bool) -> Iterator[bytes]:
        """Yield all that has been printed so far, as `dagexec logs` prints it."""

        def everything() -> Iterator[Output]:
            read = _Read([], 0, False)
            while not read.is_last:
                read = self._read(read.cursor, _READ_BYTES, _MOST_PIECES)
                self._reader.unload()
                yield from (piece.output for piece in read.pieces)

        return with_leads(everything(), self._wanted.task.id if self._wanted else None, timestamps)

    def _page(
        self, pieces: list[_Piece], first: int, stop: int, *, is_last: bool
    ) -> dict[str, Any]:
        """Describe pieces. A character that is cut in two goes with its last byte."""
        decoders: dict[object, codecs.IncrementalDecoder] = {}
        latest: dict[object, dict[str, Any]] = {}
        reports = []
        for piece in pieces:
            if piece.source not in decoders:
                decoders[piece.source] = _decoder("replace")
                decoders[piece.source].decode(self._bytes_before(piece))
            text = decoders[piece.source].decode(piece.output.data)
            latest[piece.source] = piece.output.report() | {"text": text, "at": piece.at}
            reports.append(latest[piece.source])
        has_ended = is_last and self._has_ended
        for source, report in latest.items() if has_ended else ():
            report["text"] += decoders[source].decode(b"", final=True)
        return {
            "run": self._reader.run,
            "logs": [report for report in reports if report["text"]],
            "previous": first or None,
            "next": stop,
            "more": not is_last,
            "ended": has_ended,
        }

    def _bytes_before(self, piece: _Piece) -> bytes:
        """Return the start of the character that a piece begins in the middle of, if it does."""
        if not 0x80 <= piece.output.data[0] < 0xC0:
            return b""
        stop = (piece.at >> _OFFSET_BITS) + 1
        chunks = self._store.log_chunks(self._reader.run, piece.task, stop, -_CHUNKS_LOOKED_BACK)
        earlier = (it.between(0, piece.at) for chunk in chunks for it in _split(*chunk, ""))
        data = b"".join(it.output.data for it in earlier if it.source == piece.source)
        return data[1 - _LONGEST_CHARACTER :]

    def _read(self, cursor: int, size: int, most: int, *, backward: bool = False) -> _Read:
        """Read from a cursor until there is enough, or the request's allowance is used up."""
        bounds, step = ((0, cursor), -1) if backward else ((cursor, END), 1)
        pieces: list[_Piece] = []
        allowed, pages = ReadBudget(), set[int]()
        for position, chunk in self._chunks(cursor, backward):
            is_new_page = chunk.task // PAGE not in pages
            pages.add(chunk.task // PAGE)
            if not allowed.take(PAGE if is_new_page else 1):
                return _Read(pieces[::step], cursor, False)
            name = self._name(chunk.task)
            whole = [] if name is None else _split(position, chunk, name)
            for piece in (it.between(*bounds) for it in whole[::step]):
                if not piece.output.data:
                    continue
                if size <= 0 or len(pieces) == most:
                    return _Read(pieces[::step], cursor, False)
                pieces.append(kept := _at_most(piece, size, backward))
                size, cursor = size - len(piece.output.data), kept.at if backward else kept.end
                if kept is not piece:
                    return _Read(pieces[::step], cursor, False)
            cursor = (position if backward else position + 1) << _OFFSET_BITS
        return _Read(pieces[::step], cursor, True)

    def _chunks(self, cursor: int, backward: bool) -> Iterator[tuple[int, LogChunk]]:
        """Yield chunks with their positions, asking for more at once while they are small."""
        position, offset = divmod(cursor, 1 << _OFFSET_BITS)
        position, count = position + (backward and offset > 0), 4
        run, step = self._reader.run, -1 if backward else 1
        while chunks := self._store.log_chunks(run, self._only, position, count * step)[::step]:
            yield from chunks
            position = chunks[-1][0] + (not backward)
            largest = max(1, *(len(chunk.data) for _, chunk in chunks))
            count = max(1, min(4 * count, _MOST_CHUNKS_AT_ONCE, _READ_BYTES // largest))

    def _name(self, task: int) -> str | None:
        """Return the id of a task whose output is wanted, and otherwise None."""
        if task < 0:
            return ""
        reader, wanted = self._reader, self._wanted
        state = reader.state if task < reader.state.size else reader.refresh()
        node = state.nodes[task]
        is_wanted = wanted is None or any(it.index == wanted.index for it in lineage(state, node))
        return node.task.id if is_wanted else None


def _split(position: int, chunk: LogChunk, name: str) -> list[_Piece]:
    outputs = list(split_chunk(name, chunk))
    starts = accumulate((len(it.data) for it in outputs), initial=position << _OFFSET_BITS)
    return [_Piece(at, chunk.task, it) for at, it in zip(starts, outputs, strict=False)]


def _at_most(piece: _Piece, size: int, backward: bool) -> _Piece:
    """Return the start of a piece, or going backward its end, in whole lines if it has any."""
    data = piece.output.data
    if len(data) <= size:
        return piece
    if backward:
        cut = data.find(b"\n", len(data) - size - 1, -1) + 1 or len(data) - size
        return piece.between(piece.at + cut, END)
    return piece.between(0, piece.at + (data.rfind(b"\n", 0, size) + 1 or size))


def _whole_lines(pieces: list[_Piece]) -> Iterator[tuple[_Piece | None, _Piece]]:
    """Yield runs of whole lines, each after what earlier pieces had of its first, if anything."""
    unfinished: dict[object, _Piece] = {}
    for piece in pieces:
        cut = piece.at + piece.output.data.rfind(b"\n") + 1
        if cut > piece.at:
            yield unfinished.pop(piece.source, None), piece.between(0, cut)
        if cut < piece.end:
            rest = piece.between(cut, END)
            begun = unfinished.setdefault(piece.source, rest)
            if begun is not rest:
                joined = begun.output._replace(data=begun.output.data + rest.output.data)
                unfinished[piece.source] = begun._replace(output=joined)
            if len(unfinished[piece.source].output.data) > _LONGEST_LINE:
                yield None, unfinished.pop(piece.source)
    yield from ((None, rest) for rest in unfinished.values())


def _in_any_case(text: str) -> re.Pattern[bytes]:
    """Return a pattern for a text in UTF-8. `re.IGNORECASE` knows only ASCII in bytes."""
    forms = ({it, it.lower(), it.upper()} if not it.isascii() else {it} for it in text)
    choices = (b"|".join(re.escape(it.encode(errors="replace")) for it in each) for each in forms)
    return re.compile(_CODES.join(b"(?:%b)" % it for it in choices), re.IGNORECASE)
