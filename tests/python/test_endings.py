"""How one attempt ends, for what its function raises or returns."""

import json
import sys
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from dagexec import Fail, Retry, RetryAfter, Skip
from dagexec.backends.local.threads import ThreadSlot
from dagexec.errors import StorageUnavailable
from dagexec.model import limits
from dagexec.model.policies import Poll
from dagexec.model.specs import Settings, TaskSpec
from dagexec.runtime.fake_run import FakeQueries, assignment_of
from dagexec.runtime.host import RunContext


def attempt(function, **options):
    assignment = assignment_of("task", 1, None, "running")
    assignment.spec = TaskSpec(function, **options)
    slot = ThreadSlot(RunContext("run", "user", Settings()), FakeQueries({}, {}), None)
    return slot.perform(assignment)


def raising(error, **options):
    def function():
        raise error

    return attempt(function, **options)


def group(*errors):
    return ExceptionGroup("several", errors)


def test_the_reason_for_a_skip_is_masked_and_then_cut(monkeypatch):
    monkeypatch.setenv("PIN", "open-sesame")
    outcome = raising(Skip("open-sesame " * 1000), secrets=("PIN",))
    assert (outcome.ending, outcome.error, outcome.value) == ("skipped", None, None)
    assert len(outcome.note) == limits.NOTE_LENGTH
    assert "open" not in outcome.note


@pytest.mark.parametrize(
    ("error", "ending", "delay"),
    [
        (RetryAfter(2), "later", 2),
        (RetryAfter("1m30s"), "later", 90),
        (RetryAfter("120"), "later", 120),
        (RetryAfter(timedelta(seconds=-0.3)), "later", 0),
        (group(RetryAfter(1), group(RetryAfter(5))), "later", 5),
        (group(Skip("a"), Skip("b")), "skipped", None),
        (group(Skip("a"), RetryAfter(1)), "done", None),
        (group(Skip("a"), OSError()), "done", None),
    ],
)
def test_a_group_counts_as_its_members_only_if_they_agree(error, ending, delay):
    outcome = raising(error)
    assert (outcome.ending, outcome.delay) == (ending, delay)
    assert (outcome.error is not None) == (ending == "done")


@pytest.mark.parametrize("delay", [None, "soon", -3600, float("nan"), 1e12, True])
def test_a_delay_that_is_none_fails_the_task(delay):
    outcome = raising(RetryAfter(delay))
    assert outcome.ending == "final"
    assert outcome.error.message.startswith("RetryAfter: ")


@pytest.mark.parametrize(
    ("value", "note"),
    [
        (False, "False"),
        (None, "None"),
        ([], "[]"),
        (np.float64(0), repr(np.float64(0))),
        ("up", None),
        (np.zeros(1), None),
        (pd.DataFrame(), None),
    ],
)
def test_a_poll_is_ready_with_anything_true_and_with_any_table(value, note):
    outcome = attempt(lambda: value, poll=Poll())
    assert (outcome.ending, outcome.note) == ("later" if note else "done", note)
    assert outcome.error is None


def test_a_poll_reads_an_iterator_to_see_whether_it_is_empty(tmp_path):
    assert attempt(lambda: tmp_path.glob("*"), poll=Poll()).ending == "later"
    (tmp_path / "a").touch()
    assert attempt(lambda: tmp_path.glob("*"), poll=Poll()).value.value == [tmp_path / "a"]


MadeAtRunTime = type("NoSuchKey", (Exception,), {"__module__": "cloud.errorfactory"})


@pytest.mark.parametrize(
    ("listed", "error", "is_retried"),
    [
        ("ConnectionError", ConnectionResetError(), True),
        ("ConnectionError", OSError(), False),
        ("IOError", FileNotFoundError(), True),
        ("JSONDecodeError", json.JSONDecodeError("", "", 0), True),
        ("json.JSONDecodeError", json.JSONDecodeError("", "", 0), True),
        ("json.JSONDecodeError", ValueError(), False),
        ("concurrent.futures.TimeoutError", TimeoutError(), True),
        ("socket.timeout", TimeoutError(), True),
        ("timeout", TimeoutError(), False),
        ("cloud.NoSuchKey", MadeAtRunTime(), True),
        ("antigravity.ConnectionError", ConnectionError(), False),
        ("OSError", group(TimeoutError(), group(OSError())), True),
        ("OSError", group(TimeoutError(), KeyError()), False),
        ("Exception", Fail(), False),
        (75, SystemExit(75), True),
        (75, SystemExit(1), False),
        (75, StorageUnavailable("away"), True),
    ],
)
def test_only_what_is_listed_is_retried(listed, error, is_retried):
    outcome = raising(error, retry=Retry(3, on=(listed,)))
    assert outcome.error is not None
    assert outcome.ending == ("done" if is_retried else "final")
    assert "antigravity" not in sys.modules
