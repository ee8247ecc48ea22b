"""A workflow's recent runs as a grid, with a row for each box of their graphs."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from dagexec.errors import NewerFormat, UnknownRun, UnreadableRun
from dagexec.records.codec import RunInfo
from dagexec.records.pages import PAGE
from dagexec.server.read_budget import ReadBudget
from dagexec.server.views import Views

_Column: TypeAlias = dict[str, dict[str, Any]]
"""One run's cells, by their labels."""

_CELL = ("status", "seconds", "counts", "task", "group", "cached")
_MOST_ROWS = 100
_KEPT_COLUMNS = 2000
_COUNTED_PER_TASK_READ = 100
"""How many tasks can be counted by their phases in the time that loading one takes."""


class History:
    """Keeps the columns of runs that have ended."""

    def __init__(self, views: Views) -> None:
        self._views = views
        self._ended: dict[tuple[str, float | None], _Column] = {}

    def grid(self, runs: Sequence[RunInfo], now: float) -> dict[str, Any]:
        """Return the rows, in the newest run's order. A run that has no such task has no cell."""
        allowed, columns, is_complete = ReadBudget(), [], True
        for info in runs:
            column = {} if info.is_expired else self._ended.get((info.id, info.finished))
            if column is None:
                # A live run cannot be put off, since no later request would have less to do.
                is_due = info.finished is None or allowed.take(1)
                column, is_whole = self._column(info, now) if is_due else ({}, False)
                is_complete &= is_whole
                allowed.take(_cost(info) if info.finished else 0)
            columns.append(column)
        labels = list({label: None for column in columns for label in column})[:_MOST_ROWS]
        rows = [{"task": label, "cells": [it.get(label) for it in columns]} for label in labels]
        return {"tasks": rows, "complete": is_complete}

    def _column(self, info: RunInfo, now: float) -> tuple[_Column, bool]:
        with suppress(UnknownRun, UnreadableRun, NewerFormat), self._views.open(info) as view:
            graph = view.grouping().report(now)
            column = {box["label"]: {it: box[it] for it in _CELL} for box in graph["groups"]}
            if graph["complete"] and info.finished and view.reader.info.finished == info.finished:
                if len(self._ended) >= _KEPT_COLUMNS:
                    self._ended = {}
                self._ended[info.id, info.finished] = column
            return column, graph["complete"]
        return {}, True


def _cost(info: RunInfo) -> int:
    """Return how many tasks could be loaded in the time that a run's column takes."""
    return max(min(info.total, PAGE), info.total // _COUNTED_PER_TASK_READ)
