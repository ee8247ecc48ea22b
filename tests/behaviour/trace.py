"""What tasks really did, by their own account, whichever process they ran in."""

from itertools import accumulate
from pathlib import Path

from dagexec.testing.waiting import wait_until


class Trace:
    """A file of marks such as `start build` and `end build`, in the order they happened."""

    def __init__(self, folder):
        self._path = Path(folder, "trace")

    def mark(self, text):
        with self._path.open("a") as file:
            file.write(f"{text}\n")

    @property
    def marks(self):
        return self._path.read_text().splitlines() if self._path.exists() else []

    def has(self, *marks):
        return set(marks) <= set(self.marks)

    def wait_for(self, *marks):
        wait_until(lambda: self.has(*marks), f"the marks {marks}")

    def of_kind(self, kind):
        return [mark.split(" ", 1)[1] for mark in self.marks if mark.startswith(f"{kind} ")]

    @property
    def calls(self):
        return self.of_kind("start")

    def in_order(self, *marks):
        return sorted(marks, key=self.marks.index) == list(marks)

    def most_at_once(self, prefix=""):
        changes = {f"start {prefix}": 1, f"end {prefix}": -1}
        return max(
            accumulate(
                change
                for mark in self.marks
                for start, change in changes.items()
                if mark.startswith(start)
            )
        )

    def clear(self):
        self._path.unlink()
