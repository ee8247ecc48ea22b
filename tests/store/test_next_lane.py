"""Lanes' messages that travel with a commit, and those that a closing lane takes for its slot."""

import pytest

from dagexec.backends.fleet.messaging.dispatch import Dispatcher, LaneGroup
from dagexec.backends.fleet.messaging.lane_messages import LaneMessage, decode
from dagexec.backends.fleet.redis import run_contexts
from dagexec.backends.fleet.redis.store import as_dict
from dagexec.model.resources import with_priority
from tests.store.writers import assignment

RUN = "abc"


@pytest.fixture
def writer(redis_writer):
    redis_writer.create(RUN)
    redis_writer.commit(RUN, cap=2)
    return redis_writer


def send(writer, run, queue="default", is_chord=False):
    Dispatcher(writer.store.link).send([LaneGroup(run, {queue: 1}, is_chord)], 1.5)


def waiting(writer):
    return writer.store.presence.queue("default").messages


def close(writer, mode="last", goes_on=True):
    lane = writer.lane(RUN)
    lane.goes_on = goes_on
    assert lane.exchange(None, mode) == ("closed", [])
    return lane.next_message


def test_a_closing_lane_takes_the_oldest_message(writer):
    send(writer, "first")
    send(writer, "second")
    assert decode(close(writer)) == LaneMessage("first", "default", 1.5)
    assert waiting(writer) == 1


@pytest.mark.parametrize("why", ["a chord", "a sub-queue", "draining", "in a chord itself"])
def test_it_leaves_the_choice_to_its_worker(writer, why):
    send(writer, "first", is_chord=why == "a chord")
    send(writer, "second")
    if why == "a sub-queue":
        send(writer, "urgent", with_priority("default", 5))
    list_key = writer.store.link.key("messages", "default")
    before = writer.store.link.call("LRANGE", list_key, 0, -1)
    assert not close(writer, "close" if why == "draining" else "last", why != "in a chord itself")
    assert writer.store.link.call("LRANGE", list_key, 0, -1) == before


def test_a_commit_that_is_refused_sends_no_lane(writer):
    writer.client.wait(0)
    commit = writer.decide(RUN, assignment(0))
    commit.messages = Dispatcher(writer.store.link).messages(
        LaneGroup(RUN, {"default": 2}, False), 1.5
    )
    assert writer.client.commit([commit]) != [None]
    assert writer.client.commit([commit]) == [None]
    assert waiting(writer) == 2


def test_a_message_carries_the_context_that_a_lane_would_read_unless_it_is_large(writer):
    store = writer.store
    fields = as_dict(store.link.call("HGETALL", store.link.key("run", RUN)))
    stored = run_contexts.read_run_context(store, RUN, list)
    store.link.call("DEL", store.link.key("run", RUN))
    assert run_contexts.read_run_context(store, RUN, list, run_contexts.to_carry(fields)) == stored
    assert run_contexts.to_carry(fields | {"brief": bytes(5000)}) == ""


@pytest.mark.parametrize("others", [[], ["other"]])
def test_a_lane_that_has_had_its_turn_gives_way_only_to_other_runs(writer, others):
    writer.commit(RUN, assignment(0))
    for run in [*[RUN] * 20, *others, *[RUN] * 20]:
        send(writer, run)
    assert writer.lane(RUN).exchange(None, "yield")[0] == ("closed" if others else "claimed")
