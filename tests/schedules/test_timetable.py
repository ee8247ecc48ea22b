"""A schedule's times, above all where the clock or the month changes."""

from datetime import datetime
from itertools import islice, pairwise, takewhile
from zoneinfo import ZoneInfo

import pytest

from dagexec import InvalidWorkflow, Workflow
from dagexec.model.schedules import Schedule
from dagexec.model.timetable import describe, format_time, local, parse_bound, times_after

BERLIN, NEW_YORK, LORD_HOWE = "Europe/Berlin", "America/New_York", "Australia/Lord_Howe"
CHANGES = [
    (BERLIN, "2026-03-29"),
    (BERLIN, "2026-10-25"),
    (NEW_YORK, "2026-03-08"),
    (NEW_YORK, "2026-11-01"),
    (LORD_HOWE, "2026-10-04"),
    (LORD_HOWE, "2026-04-05"),
]


def at(text, zone="UTC"):
    return int(datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).timestamp())


def first_times(schedule, after, count):
    times = islice(times_after(schedule, at(after, schedule.timezone)), count)
    return [f"{local(schedule, it):%m-%d %H:%M%z}" for it in times]


def between(schedule, after, last):
    return list(takewhile(lambda it: it <= last, times_after(schedule, after)))


@pytest.mark.parametrize(
    ("zone", "cron", "after", "expected"),
    [
        (BERLIN, "30 2 * * *", "2026-03-28", "03-28 02:30+0100,03-29 03:00+0200,03-30 02:30+0200"),
        (NEW_YORK, "30 2 * * *", "2026-03-08", "03-08 03:00-0400,03-09 02:30-0400"),
        (LORD_HOWE, "15 2 * * *", "2026-10-04", "10-04 02:30+1100,10-05 02:15+1100"),
        (LORD_HOWE, "45 2 * * *", "2026-10-04", "10-04 02:45+1100,10-05 02:45+1100"),
        (BERLIN, "0,30 2,3 * * *", "2026-03-29", "03-29 03:00+0200,03-29 03:30+0200"),
        (BERLIN, "0 */2 * * *", "2026-03-29", "03-29 03:00+0200,03-29 04:00+0200"),
    ],
)
def test_a_time_that_the_clock_skips_runs_just_after(zone, cron, after, expected):
    times = expected.split(",")
    assert first_times(Schedule(cron, timezone=zone), after, len(times)) == times


@pytest.mark.parametrize(
    ("zone", "cron", "after", "expected"),
    [
        (BERLIN, "30 2 * * *", "2026-10-25", ["10-25 02:30+0200", "10-26 02:30+0100"]),
        (NEW_YORK, "30 1 * * *", "2026-11-01", ["11-01 01:30-0400", "11-02 01:30-0500"]),
        (LORD_HOWE, "45 1 * * *", "2026-04-05", ["04-05 01:45+1100", "04-06 01:45+1030"]),
        (BERLIN, "0 */2 * * *", "2026-10-25", ["10-25 02:00+0200", "10-25 04:00+0100"]),
        (BERLIN, "*/40 2 * * *", "2026-10-25T02:00", ["10-25 02:40+0200", "10-26 02:00+0100"]),
    ],
)
def test_a_time_that_comes_twice_runs_once(zone, cron, after, expected):
    assert first_times(Schedule(cron, timezone=zone), after, 2) == expected


@pytest.mark.parametrize(("zone", "day"), CHANGES)
@pytest.mark.parametrize("minutes", ["0", "45", "0,15,30,45"])
def test_a_schedule_for_every_hour_follows_the_clock_through_a_change(zone, day, minutes):
    schedule, start = Schedule(f"{minutes} * * * *", timezone=zone), at(day, zone)
    every_minute = range(start + 60, start + 6 * 3600 + 1, 60)
    expected = [it for it in every_minute if str(local(schedule, it).minute) in minutes.split(",")]
    assert between(schedule, start, every_minute[-1]) == expected


@pytest.mark.parametrize(("zone", "day"), CHANGES)
@pytest.mark.parametrize(
    "keys",
    [{"cron": "*/20 1-3 * * *"}, {"cron": "45 * * * *"}, {"every": 5400}, {"every": 86400}],
    ids=str,
)
def test_the_times_are_the_same_from_wherever_they_are_counted(zone, day, keys):
    """A coordinator counts from the last time, and a registration or a backfill from any second."""
    schedule, start = Schedule(timezone=zone, **keys), at(day, zone) - 3600
    times = between(schedule, start, start + 2 * 86400)
    near = [it + step for it in times[:8] for step in (-1, 0, 0.5)]
    for after in [*range(start, start + 6 * 3600, 600), *near]:
        assert between(schedule, after, times[-1]) == [it for it in times if it > after]


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_every_counts_hours_as_they_pass_and_days_by_the_calendar(zone, day):
    start = at(day, zone) - 1
    hours = list(islice(times_after(Schedule(every=3 * 3600, timezone=zone), start), 4))
    assert {later - earlier for earlier, later in pairwise(hours)} == {3 * 3600}
    days = first_times(Schedule(every=86400, timezone=zone), day, 3)
    assert [it[6:11] for it in days] == ["00:00"] * 3


@pytest.mark.parametrize(
    ("cron", "after", "days"),
    [
        ("0 6 L * *", "2027-12-15", ["12-31", "01-31", "02-29", "03-31", "04-30"]),
        ("0 6 L * *", "2027-02-01", ["02-28", "03-31"]),
        ("0 6 31 * *", "2027-01-01", ["01-31", "03-31", "05-31", "07-31", "08-31"]),
        ("0 6 30 * *", "2027-01-01", ["01-30", "03-30"]),
        ("0 6 LW * *", "2027-01-01", ["01-29", "02-26", "03-31"]),
        ("0 0 1 * *", "2027-11-30", ["12-01", "01-01"]),
        ("0 6 29 2 *", "2025-01-01", ["02-29", "02-29"]),
    ],
)
def test_month_ends(cron, after, days):
    assert [it[:5] for it in first_times(Schedule(cron, timezone=BERLIN), after, len(days))] == days


def test_every_is_aligned_with_the_clock_and_the_week():
    assert first_times(Schedule(every=900), "2027-01-06T10:07", 1) == ["01-06 10:15+0000"]
    assert first_times(Schedule(every=7 * 86400), "2027-01-06", 1) == ["01-11 00:00+0000"]
    india = Schedule(every=3600, timezone="Asia/Kolkata")
    assert first_times(india, "2027-01-06T10:07", 1) == ["01-06 11:00+0530"]


def test_the_ends_of_a_range_are_in_the_schedules_zone():
    schedule = Schedule("30 2 * * *", timezone=BERLIN)
    assert parse_bound(schedule, "2026-03-29", is_end=False) == at("2026-03-28T23:00")
    assert parse_bound(schedule, "2026-03-29", is_end=True) == at("2026-03-29T21:59:59")
    assert parse_bound(schedule, "2026-03-29 02:30", is_end=False) == at("2026-03-29T01:00")
    assert parse_bound(schedule, "2026-03-29T05:00Z", is_end=True) == at("2026-03-29T05:00")


def test_schedules_and_times_in_words():
    nightly = Schedule("30 2 * * *", timezone=BERLIN)
    assert describe(nightly) == "At 02:30 every day (Europe/Berlin)"
    assert describe(Schedule(every=5400)) == "Every 90 minutes (UTC)"
    assert format_time(nightly, at("2026-07-01T00:30")) == "Wed 2026-07-01 02:30 CEST"


def schedule_of(text):
    flow = Workflow.loads(f"params: {{n: {{default: 1}}}}\nschedule: {text}\ntasks: {{}}")
    return flow._builder.compile().settings.schedule


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"30 2 * * *"', Schedule("30 2 * * *")),
        ('"@daily"', Schedule("0 0 * * *")),
        ("{every: 1h30m, timezone: null, catch_up: none}", Schedule(every=5400, catch_up="none")),
        ("null", None),
    ],
)
def test_ways_to_write_a_schedule(text, expected):
    assert schedule_of(text) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{}", "exactly one of 'cron' and 'every'"),
        ('{cron: "* * * * *", every: 1h}', "exactly one of"),
        ('"61 2 * * *"', "schedule.cron: '61 2 * * *' has a bad minute"),
        ('"0 0 30 2 *"', "bad day-of-month"),
        ('"0 0 */31 2 MON#5"', "matches no day"),
        ('"0 30 2 * * *"', "five fields"),
        ('"*/90 * * * *"', "'*/90' counts afresh after 60 minutes"),
        ('"0 */36 * * *"', "use 'every'"),
        (f'"{"1," * 500}1 * * * *"', "longer than 1,000 characters"),
        ("{every: 500ms}", "whole number of seconds"),
        ("{every: 1h, timezone: berlin}", "did you mean 'Europe/Berlin'"),
        ("{every: 1h, timezone: ../../etc/passwd}", "is not a time zone"),
        ("{every: 1h, timezone: Europe}", "is not a time zone"),
        ("{every: 1h, timezone: localtime}", "is not a time zone"),
        ("{every: 1h, overlap: cancel}", "'queue', 'skip' or 'allow'"),
        ("{every: 1h, catchup: all}", "catch_up"),
        ("{every: 1h, param: day}", "'day' is not declared under 'params'"),
        ("{every: 1h, param: n}", "must be a date, a datetime or text"),
    ],
)
def test_a_wrong_schedule_is_refused_with_its_line(text, words):
    with pytest.raises(InvalidWorkflow) as raised:
        schedule_of(text)
    assert words in str(raised.value)
    assert raised.value.faults[0].line == 2
