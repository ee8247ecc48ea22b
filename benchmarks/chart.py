"""The rates of a comparison as a bar chart."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure as Canvas

from benchmarks.figures import Figure

_OURS, _THEIRS = "#2563eb", "#9ca3af"


def draw(rows: dict[str, list[Figure]], file: Path) -> None:
    """dagexec beside the best peer of each row. A row's bars are scaled to its longer one."""
    canvas = Canvas(figsize=(7.5, 0.5 + 0.36 * len(rows)), layout="constrained")
    axes = canvas.subplots()
    for place, found in enumerate(rows.values()):
        ours, *peers = [figure for figure in found if figure.unit == "tasks/s"]
        shown = [ours, *sorted(peers, key=lambda figure: figure.value)[-1:]]
        longest = max(figure.value for figure in shown)
        for figure, offset, colour in zip(shown, (-0.2, 0.2), (_OURS, _THEIRS), strict=False):
            bar = axes.barh(place + offset, figure.value / longest, 0.38, color=colour)
            label = f"{figure.value:,.0f} {figure.name.partition(':')[0]}"
            axes.bar_label(bar, [label], padding=3, fontsize=8)
    axes.set_title("Tasks per second; each pair has its own scale", fontsize=10, loc="left")
    axes.set_yticks(range(len(rows)), list(rows), fontsize=9)
    axes.set(xticks=[], xlim=(0, 1.3), ylim=(len(rows) - 0.5, -0.5), frame_on=False)
    axes.tick_params(length=0)
    # Text stays text, which keeps the file small; the salt keeps it the same from run to run.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "dagexec"}):
        canvas.savefig(file, metadata={"Date": None})
