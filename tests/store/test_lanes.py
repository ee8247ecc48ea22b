"""The scripts that lanes call: each turn counts once, under a lease, the gate and the cap."""

import copy
import time

import pytest

from dagexec.backends.fleet.redis.claims import LEASES_WITH_LOCKS
from dagexec.engine.batching import BatchSizer
from dagexec.engine.slot_loop import Refill
from dagexec.model.events import Gathered, Lost, Reported, StopRequested
from dagexec.records.codec import LogChunk
from dagexec.records.report import Report
from dagexec.scheduler.assignments import LOCKED
from dagexec.scheduler.locks import LockRequest
from tests.store.writers import assignment, events, journal, success

RUN = "abc"
QUICK = b"noop"


@pytest.fixture
def writer(redis_writer):
    redis_writer.create(RUN)
    return redis_writer


def claim(lane, report=None, most=1, batchable=None):
    sizer = BatchSizer()
    sizer.most, sizer.quick_kinds = most, {batchable} - {None}
    return [each.task for each in lane.exchange(report, "stay", sizer)[1]]


def renew(store, lane):
    """Return the stop level of the lane's run, or -1 if the lane was revoked."""
    return store.link.run("renew", lane)[0]


def locked_assignment(writer, task):
    writer.request(RUN, LockRequest(("db",), task=task, queue="default"))
    seen = writer.locks.changes(None)
    (fence,) = writer.locks.grant([seen.requests[f"{RUN}:{task}"]], seen.version)
    return assignment(task, LOCKED, fence)


def test_each_assignment_goes_to_one_lane_best_first(writer):
    writer.commit(RUN, assignment(2), assignment(0), assignment(1))
    assert [claim(writer.lane(RUN)) for _ in range(4)] == [[0], [1], [2], []]


def test_a_turn_sent_twice_gives_the_same_assignments_and_records_once(writer, store):
    writer.commit(RUN, *map(assignment, range(3)))
    lane, report = writer.lane(RUN), success(0, logs=[LogChunk(0, 1, b"hello")])
    for sent, expected in ((None, [0]), (report, [1])):
        as_if_the_reply_was_lost = copy.copy(lane)
        assert claim(lane, sent) == expected
        before = journal(store, RUN)
        assert claim(as_if_the_reply_was_lost, sent) == expected
        assert journal(store, RUN) == before
    assert store.logs(RUN)[0] == report.logs
    assert claim(writer.lane(RUN)) == [2]


def test_a_refill_takes_its_own_kind_up_to_the_cap_and_counts_once(writer):
    kinds = [b"many", b"many", QUICK, *[b"many"] * 4]
    writer.commit(RUN, *(assignment(task, kind) for task, kind in enumerate(kinds)), cap=3)
    lane = writer.lane(RUN)
    assert claim(lane) == [0]

    def refill(sender, report, held):
        wanted = Refill(assignment(0, b"many"), held, 10, print)
        return [each.task for each in sender.exchange(report, "refill", wanted)[1]]

    for report, held, expected in ((None, 1, [1, 3]), (None, 3, []), (success(1), 2, [4])):
        as_if_the_reply_was_lost = copy.copy(lane)
        assert refill(lane, report, held) == expected
        assert refill(as_if_the_reply_was_lost, report, held) == expected
        assert claim(writer.lane(RUN)) == []
    writer.store.presence.revoke(lane.lane, is_dead=True)
    writer.commit(RUN)
    assert [claim(writer.lane(RUN)) for _ in range(3)] == [[2], [5], [6]]


@pytest.mark.parametrize("mode", ["keep", "close"])
def test_a_last_or_interim_report_sent_twice_is_recorded_once(writer, store, mode):
    writer.commit(RUN, assignment(0))
    lane = writer.lane(RUN)
    claim(lane)
    for sender in (copy.copy(lane), lane):
        sender.exchange(success(0), mode)
    assert [type(event) for event in events(store, RUN)].count(Reported) == 1


def test_a_revoked_lane_is_refused_and_leaves_nothing(writer, store):
    writer.commit(RUN, assignment(0), assignment(1), cap=1)
    lane = writer.lane(RUN, "doomed")
    claim(lane)
    for _ in range(2):
        store.presence.revoke("doomed", is_dead=True)
    late = success(0, values={"key": b"late"}, logs=[LogChunk(0, 1, b"late")])
    assert lane.exchange(late, "stay") == ("revoked", [])
    assert renew(store, "doomed") == -1
    assert events(store, RUN)[1:] == [Lost("doomed")]
    assert store.logs(RUN)[0] == store.presence.lanes() == []
    assert not store.link.call("EXISTS", store.link.key("values", RUN))
    writer.commit(RUN)
    assert claim(writer.lane(RUN)) == [1]


def test_a_silent_lane_is_revoked_only_while_its_lease_is_over(writer, store):
    writer.commit(RUN, assignment(0), assignment(1))
    for name in ("silent", "late"):
        claim(writer.lane(RUN, name, lease=0))
    assert sorted(store.presence.membership().overdue_lanes) == ["late", "silent"]
    store.link.call("HSET", store.link.key("lane", "late"), "lease", 600)
    assert renew(store, "late") == 0
    for name in ("silent", "late"):
        store.presence.revoke(name, is_dead=False)
    assert store.presence.lanes() == ["late"]


def test_a_lane_whose_turns_redis_forgot_is_revoked(writer, store):
    writer.commit(RUN, *map(assignment, range(3)))
    lane = writer.lane(RUN, "ahead")
    claim(lane)
    claim(lane, success(0))
    store.link.call("HSET", store.link.key("lane", "ahead"), "turn", 1)
    assert lane.exchange(success(1), "stay") == ("revoked", [])
    assert events(store, RUN)[-1] == Lost("ahead")


def test_the_cap_counts_lanes_that_hold_assignments(writer):
    writer.commit(RUN, *map(assignment, range(5)), cap=2)
    first, second = writer.lane(RUN), writer.lane(RUN)
    assert [claim(first), claim(second), claim(writer.lane(RUN))] == [[0], [1], []]
    assert claim(first, success(0)) == [2]
    second.exchange(success(1), "close")
    assert [claim(writer.lane(RUN)), claim(writer.lane(RUN))] == [[3], []]


def test_a_failure_that_may_halt_closes_the_gate_until_the_owner_has_acted_on_it(writer, store):
    writer.commit(RUN, assignment(0), assignment(1))
    lane = writer.lane(RUN)
    claim(lane)
    before = len(journal(store, RUN))
    assert claim(lane, success(0, may_halt=True)) == []
    writer.commit(RUN, events=before)
    assert claim(writer.lane(RUN)) == []
    writer.commit(RUN)
    assert claim(writer.lane(RUN)) == [1]


def test_a_cancel_closes_the_gate_and_outlasts_a_commit_that_had_not_seen_it(writer, store):
    writer.commit(RUN, assignment(0), assignment(1))
    lane = writer.lane(RUN)
    claim(lane)
    before = len(journal(store, RUN))
    store.request_stop(RUN, StopRequested("cancelled"))
    writer.commit(RUN, events=before)
    assert (renew(store, lane.lane), claim(writer.lane(RUN))) == (1, [])


def test_nothing_is_claimed_after_the_deadline_a_withdrawal_or_the_end(writer):
    writer.commit(RUN, assignment(0), deadline=time.time() - 1)
    assert claim(writer.lane(RUN)) == []
    writer.commit(RUN, deadline=0, withdraws=True)
    assert claim(writer.lane(RUN)) == []
    writer.commit(RUN, assignment(0))
    writer.finish(RUN)
    assert writer.lane(RUN).exchange(None, "stay") == ("closed", [])


def test_a_batch_holds_only_quick_assignments_and_stops_at_the_first_other(writer):
    writer.commit(
        RUN, *(assignment(task) if task == 3 else assignment(task, QUICK) for task in range(8))
    )
    lane = writer.lane(RUN)
    assert claim(lane, most=8) == [0]
    assert [claim(lane, most=8, batchable=QUICK) for _ in range(2)] == [[1, 2], [3]]
    assert claim(lane, most=2, batchable=QUICK) == [4, 5]


@pytest.mark.parametrize("ending", ["reported", "revoked"])
def test_a_claimed_lock_request_lasts_as_long_as_its_attempt(writer, store, ending):
    writer.commit(RUN, locked_assignment(writer, 0))
    lane = writer.lane(RUN, "holder")
    assert claim(lane) == [0]
    lane.exchange(Report(logs=[LogChunk(0, 1, b"still going")]), "keep")
    writer.commit(RUN, withdraws=True)
    (held,) = store.locks.changes(None).requests.values()
    writer.locks.set_state([held], "asleep", orphaned=False)
    assert store.locks.changes(None).requests[held.id].state == "claimed"
    if ending == "reported":
        claim(lane, success(0))
    else:
        store.presence.revoke("holder", is_dead=True)
    assert store.locks.changes(None).requests == {}


def test_a_lane_has_a_longer_lease_only_while_it_holds_locks(writer, store):
    def leases_left():
        ends = float(store.link.call("ZSCORE", store.link.key("leases"), "holder"))
        return round((ends - time.time()) / 600)

    writer.commit(RUN, locked_assignment(writer, 0), assignment(1))
    lane = writer.lane(RUN, "holder", lease=600)
    assert (claim(lane), leases_left()) == ([0], LEASES_WITH_LOCKS)
    assert (renew(store, "holder"), leases_left()) == (0, LEASES_WITH_LOCKS)
    assert (claim(lane, success(0)), leases_left()) == ([1], 1)


def test_an_assignment_whose_grant_has_lapsed_is_dropped(writer, store):
    writer.commit(RUN, locked_assignment(writer, 0), assignment(1))
    writer.locks.set_state(store.locks.changes(None).requests.values(), "asleep", orphaned=False)
    assert claim(writer.lane(RUN)) == [1]


def test_the_chord_callback_counts_only_when_every_offer_has_an_outcome(writer, store):
    writer.commit(RUN, assignment(0))
    lane = writer.lane(RUN)
    assert store.link.run("gather", RUN) == 0
    claim(lane)
    assert store.link.run("gather", RUN) == 0
    claim(lane, success(0))
    assert store.link.run("gather", RUN) == 1
    assert events(store, RUN)[-1] == Gathered("chord")


def test_a_chord_member_that_ends_twice_counts_once(writer, store):
    ends = [store.link.run("join", RUN, "chord", member, 3) for member in (0, 0, 2, 1)]
    assert ends == [0, 0, 0, 1]


def test_only_so_many_lanes_of_a_queue_give_way_in_a_second(writer):
    link = writer.store.link
    writer.commit(RUN, *map(assignment, range(4)))
    first, second = writer.lane(RUN, "first"), writer.lane(RUN, "second")
    assert (claim(first), claim(second)) == ([0], [1])
    link.call("LPUSH", link.key("messages", "default"), "a lane of another run")
    link.call("SET", link.key("gave_way", "default"), 127)

    assert first.exchange(success(0), "yield") == ("closed", [])
    assert second.exchange(success(1), "yield")[0] == "claimed"
    link.call("DEL", link.key("gave_way", "default"))
    assert second.exchange(success(2), "yield") == ("closed", [])
    assert link.call("PTTL", link.key("gave_way", "default")) != -1
