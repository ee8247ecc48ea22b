"""Figures beside their targets, and the options that the benchmarks share."""

import json
import os
import platform
from argparse import ArgumentParser, ArgumentTypeError, RawDescriptionHelpFormatter
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def is_met(self) -> bool | None:
        """None for a figure that has no target."""
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most

    def __str__(self) -> str:
        number = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        line = f"  {self.name:<66} {number:>9} {self.unit:<8}"
        if self.is_met is None:
            return line.rstrip()
        target = f">= {self.at_least:g}" if self.at_most is None else f"<= {self.at_most:g}"
        return f"{line} target {target:<8} {'met' if self.is_met else 'MISSED'}"


class Sheet:
    """Prints figures as they come, and keeps a JSON file up with them in case a later one hangs."""

    def __init__(self, file: Path | None) -> None:
        self.rows: dict[str, list[Figure]] = {}
        self._file = file

    def add(self, row: str, figure: Figure) -> None:
        if row not in self.rows:
            print(row)
        self.rows.setdefault(row, []).append(figure)
        print(figure, flush=True)
        if self._file:
            rows = {
                row: [asdict(it) | {"met": it.is_met} for it in figures]
                for row, figures in self.rows.items()
            }
            machine = {"cores": os.cpu_count(), "python": platform.python_version()}
            self._file.write_text(json.dumps(machine | {"rows": rows}, indent=1) + "\n")


def new_parser(description: str) -> ArgumentParser:
    parser = ArgumentParser(description=description, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    return parser


def add_row_options(parser: ArgumentParser, rows: Collection[str]) -> None:
    """`rows` becomes a list of lists of names, since one word may choose several."""

    def starting_with(word: str) -> list[str]:
        found = [word] if word in rows else [row for row in rows if row.startswith(word)]
        if not found:
            raise ArgumentTypeError(f"no row starts with {word!r}; choose from {', '.join(rows)}")
        return found

    parser.add_argument(
        "rows",
        nargs="*",
        type=starting_with,
        default=[list(rows)],
        metavar="ROW",
        help=f"a name or its start; default: all of {', '.join(rows)}",
    )
    parser.add_argument(
        "--scale", type=positive, default=1.0, help="multiply sizes by this; targets are for 1"
    )


def chosen_rows(groups: list[list[str]]) -> list[str]:
    return list(dict.fromkeys(row for group in groups for row in group))


def positive(text: str) -> float:
    if not float(text) > 0:
        raise ArgumentTypeError("must be above 0")
    return float(text)


def at_least_one(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError("must be at least 1")
    return int(text)


def scaled(size: int, scale: float) -> int:
    """Graphs of ten tasks or fewer keep their size."""
    return max(min(size, 10), round(size * scale))
