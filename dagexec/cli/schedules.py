"""Schedules, registered workflows and backfills, in words."""

import time
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING

from dagexec import settings
from dagexec.cli.output import local_time, print_table, say
from dagexec.model import timetable
from dagexec.model.durations import format_duration
from dagexec.model.notify import Subscription
from dagexec.model.params import Param
from dagexec.model.refs import Held, as_text
from dagexec.model.schedules import Backfill, MissedTime, Schedule
from dagexec.model.wording import plural

if TYPE_CHECKING:
    from dagexec.records.workflows import Registered, WorkflowInfo


def upcoming(schedule: Schedule) -> list[int]:
    """Return a schedule's next few times, by this machine's clock."""
    return list(islice(timetable.times_after(schedule, time.time()), timetable.TIMES_SHOWN))


def as_json(schedule: Schedule) -> dict[str, object]:
    """Return a schedule, its description and its next times, as `workflows --json` names them."""
    text = timetable.describe(schedule)
    return {"schedule": schedule, "schedule_text": text, "next_times": upcoming(schedule)}


def describe_schedule(schedule: Schedule, times: Sequence[int]) -> str:
    """Return two lines: a schedule in words, and its next times."""
    shown = [timetable.format_time(schedule, it) for it in times]
    if shown:
        shown[0] += f" ({_from_now(times[0])})"
    return f"schedule: {timetable.describe(schedule)}\nnext: {', '.join(shown) or 'never'}"


def describe_subscription(subscription: Subscription) -> str:
    """Say who is told of what, and which variable defines them."""
    variable = settings.notify_variable(subscription.destination)
    return f"notifies {subscription.to} ({variable}) on: {', '.join(subscription.on)}"


def describe_registered(done: "Registered") -> str:
    """Say what registering did."""
    info = done.workflow
    what = "registered as" if done.is_new else "is unchanged, at"
    lines = [f"{info.name} {what} version {info.version}"]
    lines += [describe_schedule(info.schedule, info.next_times)] if info.schedule else ()
    lines += [f"it is paused, by {info.paused.user}"] if info.paused else ()
    return "\n".join(lines)


def print_workflows(workflows: Sequence["WorkflowInfo"]) -> None:
    """Print a row for each workflow."""
    if not workflows:
        say("no workflow is registered; add one with: dagexec register FILE")
        return
    print_table(
        ["NAME", "VERSION", "SCHEDULE", "LAST RUN", "MISSED", "NEXT"],
        (
            [it.name, it.version or None, it.schedule_text, _last_run(it), it.missed, _next(it)]
            for it in workflows
        ),
    )


def describe_workflow(info: "WorkflowInfo", missed: Sequence[MissedTime]) -> str:
    """Return all that is known of a workflow, a fact to a line."""
    if info.problem:
        return info.problem
    schedule, shipped = info.schedule, ", with its code" if info.is_shipped else ""
    lines = [
        f"{info.name}: version {info.version}, {plural(info.tasks, 'task')}{shipped}",
        f"registered: {local_time(info.registered)} by {info.user}",
        *(f"param {name}: {_param(it)}" for name, it in info.params.items()),
    ]
    if schedule:
        lines += [
            describe_schedule(schedule, info.next_times),
            f"overlap: {schedule.overlap}; catch_up: {schedule.catch_up}",
        ]
    lines += map(describe_subscription, info.notify)
    if info.paused:
        lines.append(f"paused: {local_time(info.paused.time)} by {info.paused.user}")
    if info.is_overdue(time.time()):
        lines.append(f"overdue: {timetable.format_time(schedule, info.next_due or 0)}")
    if info.waiting is not None:
        lines.append(
            f"waits for the run before it: {timetable.format_time(schedule, info.waiting)}"
        )
    lines.append(f"last run: {_last_run(info) or 'none'}")
    if info.last_success:
        lines.append(f"last success: {local_time(info.last_success)}")
    if info.missed:
        lines.append(f"missed: {plural(info.missed, 'time')}")
        lines += (f"  {timetable.format_time(schedule, it.time)}: {it.detail}" for it in missed)
    return "\n".join([*lines, *map(describe_backfill, info.backfills)])


def describe_backfill(backfill: Backfill) -> str:
    """Say in one line what a backfill covers, and how far it has got."""
    first, last = (
        timetable.format_time(backfill.schedule, it) for it in (backfill.first, backfill.last)
    )
    counts = {
        "succeeded": backfill.succeeded,
        "failed or cancelled" if backfill.status == "cancelled" else "failed": backfill.failed,
        "had succeeded before": backfill.skipped,
        "running": len(backfill.running),
    }
    counts["not started"] = backfill.total - sum(counts.values())
    progress = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    why = f" ({backfill.problem})" if backfill.problem else ""
    return f"backfill {backfill.id}, {first} to {last}: {backfill.status}{why}; {progress}"


def describe_failed_runs(backfill: Backfill) -> list[str]:
    """Name a backfill's first runs that failed, a line for each."""
    lines = [
        f"{timetable.format_time(backfill.schedule, time)} failed; see: dagexec status {run}"
        for run, time in backfill.failures.items()
    ]
    more = backfill.failed - len(lines)
    return lines + [f"and {more:,} more"] * (more > 0)


def _next(info: "WorkflowInfo") -> str | None:
    if info.problem:
        return info.problem
    if info.paused:
        return f"paused by {info.paused.user}"
    if info.is_overdue(time.time()):
        return f"overdue since {timetable.format_time(info.schedule, info.next_due or 0)}"
    if not info.next_times:
        return None
    first = info.next_times[0]
    return f"{timetable.format_time(info.schedule, first)} ({_from_now(first)})"


def _last_run(info: "WorkflowInfo") -> str | None:
    run = info.last_run
    return f"{run.id} {run.status}, {local_time(run.created)}" if run else None


def _from_now(moment: float) -> str:
    seconds = max(1, round(moment - time.time()))
    return (
        f"in {seconds // 86400} days" if seconds >= 2 * 86400 else f"in {format_duration(seconds)}"
    )


def _param(param: Param) -> str:
    choices = param.choices and "one of " + ", ".join(as_text(Held(it)) for it in param.choices)
    default = "required" if param.required else f"default {as_text(Held(param.default)):.80}"
    return "; ".join(filter(None, [choices or param.type, default, param.description]))
