"""The times of a schedule, as whole seconds since the epoch, and their descriptions.

cronsim matches times on the wall clock. They are placed in their zone here, since its own handling
of zones loses a time when the clock changes by half an hour, and repeats one of `0 */2 * * *`.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from functools import partial
from itertools import count
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo, available_timezones

from dagexec.model import limits
from dagexec.model.schedules import Schedule
from dagexec.model.specs import Settings
from dagexec.model.suggest import did_you_mean

if TYPE_CHECKING:
    from cronsim import CronSim

TIMES_SHOWN = 3
"""How many of a schedule's next times are listed."""

_DAY = 86400
_ORIGIN = datetime(2001, 1, 1)
"""`every` counts from this midnight, which is a Monday's."""
_UNITS = {"day": _DAY, "hour": 3600, "minute": 60, "second": 1}
_LONGEST_STEPS = {"minutes": 60, "hours": 24, "days": 31, "months": 12, "weekdays": 7}
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def checked_cron(text: str) -> str:
    """Return a cron expression as five fields, or raise ValueError."""
    from cronsim import CronSimError

    if len(text) > limits.CRON_LENGTH:
        raise ValueError(f"is longer than {limits.CRON_LENGTH:,} characters")
    fields = _NICKNAMES.get(text.strip().lower(), text).split()
    if len(fields) != 5:
        raise ValueError(
            'must have five fields, "MINUTE HOUR DAY MONTH WEEKDAY", as in "30 2 * * *"; '
            "for seconds, use 'every'"
        )
    try:
        next(_matches(" ".join(fields), _ORIGIN))
    except CronSimError as error:
        raise ValueError(f"{text!r:.80} has a {str(error).lower()}") from None
    except StopIteration:
        raise ValueError(f"{text!r:.80} matches no day") from None
    for field, (unit, most) in zip(fields, _LONGEST_STEPS.items(), strict=True):
        if any(int(step) > most for step in re.findall(r"/(\d+)", field)):
            raise ValueError(
                f"{field!r:.80} counts afresh after {most} {unit}, so it would match only once in "
                "them; use 'every', as in {every: 90m}"
            )
    return " ".join(fields)


def checked_zone(name: str) -> str:
    """Return the name of a time zone, or raise ValueError."""
    try:
        if name != "localtime":  # It would differ from one coordinator to the next.
            return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        pass
    zones = sorted(available_timezones() - {"localtime"})
    cities = [it for it in zones if it.lower().endswith(f"/{name.lower().replace(' ', '_')}")]
    hint = f"; did you mean {cities[0]!r}?" if cities else did_you_mean(name, zones)
    raise ValueError(f"{name!r:.80} is not a time zone such as Europe/Berlin{hint}")


def times_after(schedule: Schedule, after: float) -> Iterator[int]:
    """Yield a schedule's times that are later than a given one, in order."""
    zone, start = ZoneInfo(schedule.timezone), int(after // 1)
    wall = datetime.fromtimestamp(start, zone).replace(tzinfo=None, fold=0)
    if schedule.cron:
        matches = _matches(schedule.cron, wall)
        if len(matches.hours) == 24:
            return _in_every_hour(schedule.cron, zone, start)
        return _once_each(matches, zone, start)
    assert schedule.every
    if schedule.every % _DAY:
        return count(
            start + (_instant(_ORIGIN, zone) - start - 1) % schedule.every + 1, schedule.every
        )
    step = timedelta(seconds=schedule.every)
    return _once_each((_ORIGIN + it * step for it in count((wall - _ORIGIN) // step)), zone, start)


def local(schedule: Schedule, time: float) -> datetime:
    """Return a time in a schedule's zone."""
    return datetime.fromtimestamp(time, ZoneInfo(schedule.timezone))


def time_as_params(settings: Settings, schedule: Schedule, time: float) -> dict[str, str]:
    """Return the param that carries a scheduled time, if the schedule names one."""
    if schedule.param is None:
        return {}
    moment, declared = local(schedule, time), settings.param_specs.get(schedule.param)
    is_date = declared is not None and declared.type == "date"
    return {schedule.param: (moment.date() if is_date else moment).isoformat()}


def parse_bound(schedule: Schedule, text: str, *, is_end: bool) -> int:
    """Read one end of a range, by default in the schedule's zone. A date means its whole day."""
    zone = ZoneInfo(schedule.timezone)
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(
            f"{text!r:.80} is not a date or a time; write 2030-01-31 or 2030-01-31T06:30"
        ) from None
    if not 1970 < moment.year < 9999:
        raise ValueError(f"{text!r:.80} is not between the years 1971 and 9998")
    if is_end and _is_date(text.strip()):
        return _instant(moment + timedelta(days=1), zone) - 1
    return int(moment.timestamp()) if moment.tzinfo else _instant(moment, zone)


def describe(schedule: Schedule) -> str:
    """Put a schedule's times in words: `At 02:30 every day (Europe/Berlin)`."""
    if schedule.cron:
        words = _matches(schedule.cron, _ORIGIN).explain()
    else:
        seconds = schedule.every or 1
        unit, size = next(it for it in _UNITS.items() if not seconds % it[1])
        words = f"Every {unit}" if seconds == size else f"Every {seconds // size:,} {unit}s"
    return f"{words} ({schedule.timezone})"


def format_time(schedule: Schedule | None, time: float) -> str:
    """Write a time as the schedule's clock shows it: `Thu 2030-01-31 02:30 CET`."""
    moment = local(schedule or Schedule(), time)
    return moment.strftime(f"%a %Y-%m-%d %H:%M{':%S' if moment.second else ''} %Z")


def _matches(cron: str, after: datetime) -> "CronSim":
    from cronsim import CronSim

    return CronSim(cron, after)


def _once_each(wall_times: Iterator[datetime], zone: ZoneInfo, after: int) -> Iterator[int]:
    """Yield when the clock first shows each time. Those that a change removes become one."""
    for wall in wall_times:
        if (time := _instant(wall, zone)) > after:
            yield time
            after = time


def _in_every_hour(cron: str, zone: ZoneInfo, after: int) -> Iterator[int]:
    """Yield every moment at which the clock matches, so that a change leaves no gap or rush."""
    while True:
        offset = _offset(zone, after + 1)
        for wall in _matches(cron, datetime.fromtimestamp(after + offset, UTC)):
            time = int(wall.timestamp()) - offset
            if _offset(zone, time) != offset:
                after = _change_between(zone, after + 1, time) - 1
                break
            yield time
            after = time
        else:
            return


def _instant(wall: datetime, zone: ZoneInfo) -> int:
    """Return when a zone's clock first shows a time, or when it jumps over it."""
    first, second = (int(wall.replace(tzinfo=zone, fold=it).timestamp()) for it in (0, 1))
    return first if first <= second else _change_between(zone, second, first)


def _change_between(zone: ZoneInfo, before: int, after: int) -> int:
    """Return the first second of a new offset, between two times whose offsets differ."""
    offset = partial(_offset, zone)
    old = offset(before)
    return before + bisect_left(range(before, after), True, key=lambda it: offset(it) != old)


def _offset(zone: ZoneInfo, time: int) -> int:
    return int((datetime.fromtimestamp(time, zone).utcoffset() or timedelta()).total_seconds())


def _is_date(text: str) -> bool:
    try:
        date.fromisoformat(text)
    except ValueError:
        return False
    return True
