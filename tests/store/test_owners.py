"""The scripts that coordinators call: a run has one owner, and only its writes count."""

from contextlib import suppress
from itertools import count

import pytest

from dagexec import Workflow
from dagexec.backends.fleet.coordinator import adoption
from dagexec.backends.fleet.redis.run_contexts import read_run_context
from dagexec.backends.fleet.redis.store import RedisStore
from dagexec.errors import NewerFormat, UsageError
from dagexec.model.events import Reopened, Tick
from dagexec.records.codec import FORMAT
from dagexec.records.writer import RunWriter
from dagexec.scheduler.locks import LockRequest
from tests.store.writers import RedisWriter, assignment, graph_of, journal, new_run, success

RUN = "abc"


@pytest.fixture
def writer(redis_writer):
    redis_writer.create(RUN)
    return redis_writer


@pytest.fixture
def rival(store):
    return RedisWriter(store, "second")


def adopt(writer, run=RUN):
    return writer.client.adopt([run])[0].answer


def depose(writer, rival):
    writer.die()
    rival.store.presence.remove_coordinator(writer.name, is_leaving=False)
    assert adopt(rival) == "adopted"


def contents(store):
    keys = store.link.call("KEYS", store.link.key.prefix + "*")
    return {key: store.link.call("DUMP", key) for key in keys}


def test_a_living_coordinator_keeps_its_runs(writer, rival, store):
    store.presence.remove_coordinator(writer.name, is_leaving=False)
    assert (adopt(rival), adopt(writer)) == ("taken", "adopted")
    assert store.reopen(RUN, Reopened([]), 1, rival.name) == "live"


def test_one_of_two_rivals_adopts_an_orphan(writer, rival, store):
    store.presence.remove_coordinator(writer.name, is_leaving=True)
    assert rival.client.orphans() == [RUN]
    assert (adopt(rival), adopt(writer)) == ("adopted", "taken")
    assert (rival.client.orphans(), rival.client.owned()) == ([], [RUN])


def test_a_deposed_coordinator_can_change_nothing(writer, rival, store):
    writer.request(RUN, LockRequest(("db",), task=0))
    seen = writer.locks.changes(None)
    (waiting,) = seen.requests.values()
    depose(writer, rival)
    writer.client.wait(0)
    before = contents(store)
    assert writer.commit(RUN, assignment(0), requests=[LockRequest(("other",), task=1)]) is None
    assert writer.commit(RUN, *map(assignment, range(10_001))) is None
    assert writer.locks.grant([waiting], seen.version) == [None]
    writer.locks.refuse([(waiting, "a cycle")])
    writer.locks.set_state([waiting], "asleep", orphaned=False)
    writer.client.post(RUN, Tick())
    store.set_aside(RUN, "it broke", writer.name)
    writer.finish(RUN)
    assert contents(store) == before


def test_each_event_is_news_once_to_its_owner_and_again_to_the_next(writer, rival, store):
    writer.record(RUN, success(0))
    assert writer.client.wait(0).journals == [(RUN, 1, journal(store, RUN))]
    assert writer.client.wait(0).journals == []
    depose(writer, rival)
    writer.record(RUN, success(1))
    assert writer.client.wait(0).journals == []
    assert rival.client.wait(0).journals == [(RUN, 1, journal(store, RUN))]
    assert len(journal(store, RUN)) == 2


def test_a_commit_sent_twice_counts_once(writer, store):
    commit = writer.decide(RUN, assignment(0))
    assert writer.client.commit([commit])[0].ready == 1
    assert writer.lane(RUN).exchange(None, "stay")[0] == "claimed"
    assert writer.client.commit([commit]) == [None]
    assert store.backlog() == {}


def test_a_large_commit_offers_every_assignment(writer):
    writer.client.post(RUN, Tick())
    loads = writer.commit(RUN, *map(assignment, range(20_001)), cap=10**6)
    assert loads.by_queue["default"].claimable == 20_001


def test_a_staged_commit_counts_wholly_or_not_at_all_wherever_its_coordinator_dies(
    writer, rival, store, monkeypatch
):
    class Died(Exception):
        pass

    def send_some(commands):
        if next(sent) == survived:
            raise Died
        return send_each(commands)

    send_each, outcomes = store.link.send_each, []
    for survived in count():
        run, sent = f"run{survived}", count()
        writer.create(run)
        state = writer.runs[run].state
        state.move(state.node("a"), "offered")
        commit = writer.decide(run, *map(assignment, range(4001)), done=1)
        with monkeypatch.context() as patch, suppress(Died):
            patch.setattr(store.link, "send_each", send_some)
            writer.client.commit([commit])
            break
        assert writer.lane(run).exchange(None, "last") == ("closed", [])

        store.presence.remove_coordinator(writer.name, is_leaving=True)
        (adopted,) = rival.client.adopt([run])
        if not adoption.is_ready(adopted):
            assert adoption.make_ready(store, rival.client, adopted, rival.name)
        assert writer.client.commit([commit]) == [None]
        info, state = adoption.load(store, *rival.client.adopt([run]))
        outcomes.append((info.done, state.node("a").phase, store.backlog([run])["default"]))

        rival.runs[run] = RunWriter(state)
        more = rival.commit(run, *map(assignment, range(5000, 9001)))
        assert more.ready == outcomes[-1][2] + 4001
        assert not store.link.call("EXISTS", store.link.key("pending", run))
    assert list(dict.fromkeys(outcomes)) == [(0, "waiting", 0), (1, "offered", 4001)]


def test_finished_missing_and_newer_runs_are_not_adopted(writer, rival, store):
    writer.finish(RUN)
    store.create(*new_run(store, "newer"))
    writer.set_format("newer", FORMAT + 1)
    assert [adopt(rival, run) for run in (RUN, "gone", "newer")] == ["finished", "gone", "newer"]
    assert rival.client.orphans() == ["newer"]
    with pytest.raises(NewerFormat, match="upgrade"):
        read_run_context(store, "newer", list)


def test_one_of_two_retries_reopens_a_run(writer, rival, store):
    writer.finish(RUN)
    last = writer.runs[RUN].commit
    assert store.reopen(RUN, Reopened([]), last - 1, writer.name) == "changed"
    answers = [store.reopen(RUN, Reopened([]), last, it.name) for it in (writer, rival)]
    assert answers == ["reopened", "live"]


def test_a_key_names_one_run_and_one_graph(store):
    assert store.create(*new_run(store, "first"), key="k")[0] == "first"
    assert store.create(*new_run(store, "second"), key="k") == ("first", [])
    other = graph_of(Workflow("other"))
    with pytest.raises(UsageError, match="another graph"):
        store.create(*new_run(store, "third", other), key="k")
    assert store.find("second") == store.find("third") == []


def test_namespaces_share_nothing(writer, fleet):
    writer.request(RUN, LockRequest(("db",), task=0))
    other = RedisStore(fleet.broker, fleet.namespace + "-other")
    assert [*other.runs(), *other.locks.changes(None).requests] == []
    assert other.presence.membership().coordinators == []
