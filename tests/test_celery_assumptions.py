"""What dagexec relies on in Celery, kombu and redis-py beyond their public promises.

If one of these fails after an upgrade, read the library's change beside dagexec/backends/fleet/
before widening the version range.
"""

import inspect
import json

import pytest
import redis
from celery.app.defaults import DEFAULTS
from celery.app.task import Context
from celery.backends.base import BaseBackend
from celery.exceptions import WorkerLostError
from hiredis import pack_command
from kombu import Connection

from dagexec import StoreUnavailable
from dagexec.backends.fleet.messaging.app import GATHER, LANE, make_app
from dagexec.backends.fleet.messaging.dispatch import Dispatcher, LaneGroup
from dagexec.backends.fleet.messaging.transport import Channel
from dagexec.backends.fleet.redis.address import Address
from dagexec.backends.fleet.redis.link import Link
from dagexec.testing.redis_server import free_port
from dagexec.testing.waiting import wait_until


@pytest.fixture
def link(fleet):
    return fleet.store.link


def queued(link):
    """The default queue's messages, oldest first."""
    messages = link.call("LRANGE", link.key("messages", "default"), 0, -1)
    return [json.loads(message) for message in reversed(messages)]


@pytest.mark.parametrize(
    ("method", "parameters"),
    [
        (BaseBackend.apply_chord, "self header_result_args body"),
        (BaseBackend.store_result, "self task_id result state"),
        (BaseBackend.on_chord_part_return, "self request state result"),
    ],
    ids=lambda it: getattr(it, "__qualname__", ""),
)
def test_a_replaced_method_still_takes_what_it_took(method, parameters):
    assert " ".join(inspect.signature(method).parameters).startswith(parameters)


@pytest.mark.parametrize("purpose", ["connection_for_read", "connection_for_write"])
def test_every_connection_is_made_by_our_transport_and_holds_no_password(
    link, purpose, monkeypatch
):
    for name in ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL"):
        monkeypatch.setenv(name, "memory://")
    with getattr(make_app(link), purpose)() as connection:
        assert type(connection.default_channel) is Channel
        assert link.address.pool().connection_kwargs["password"] not in repr(connection.info())


def test_every_setting_is_one_that_celery_knows(link):
    ours = make_app(link).conf.table().keys() - {"deprecated_settings"}
    assert "task_ignore_result" in ours
    assert [name for name in ours if name not in DEFAULTS] == []


def test_what_we_push_is_what_stock_kombu_pops(link, fleet):
    Dispatcher(link).send([LaneGroup("abc", {"default": 1}, is_chord=False)], 1.5)
    with Connection(fleet.broker) as stock:
        message = stock.default_channel.basic_get(link.key("messages", "default"), no_ack=True)
    assert (message.headers["task"], message.decode()[0]) == (LANE, ["abc", "default", 1.5, ""])


def test_a_chord_is_its_members_messages_in_one_write_and_nothing_else(link, monkeypatch):
    writes, send = [], link.send
    monkeypatch.setattr(link, "send", lambda commands: writes.append([*commands]) or send(commands))
    Dispatcher(link).send([LaneGroup("abc", {"default": 3}, is_chord=True)], 0)
    assert [[command[0] for command in write] for write in writes] == [["EVALSHA"] * 3]
    headers = [message["headers"] for message in queued(link)]
    assert [each["group_index"] for each in headers] == [0, 1, 2]
    assert len({each["group"] for each in headers}) == 1


def test_the_callback_is_sent_once_after_every_member_even_one_that_was_killed(link, fleet):
    run = fleet.client.enqueue(run="true")
    Dispatcher(link).send([LaneGroup(run.id, {"default": 2}, is_chord=True)], 0)
    app, requests = make_app(link), []
    with Connection(fleet.broker) as stock:
        while message := stock.default_channel.basic_get(link.key("messages", "default"), True):
            fields = message.headers | message.decode()[2]
            requests.append(Context(fields, delivery_info=message.delivery_info))
    done, killed = requests
    app.backend.mark_as_done(done.id, None, request=done)
    assert queued(link) == []
    app.backend.mark_as_failure(killed.id, WorkerLostError(), request=killed)
    assert [message["headers"]["task"] for message in queued(link)] == [GATHER]


def test_hiredis_packs_arguments_as_redis_py_does():
    command = ("SET", "é", b"\xff\x00", -7, 2**63, 1798899600.123456, "")
    assert pack_command(command) == b"".join(redis.Connection().pack_command(*command))


def test_an_open_connection_takes_on_a_new_timeout(fleet):
    link = Link(Address(fleet.broker), fleet.namespace, patience=0.05)
    with pytest.raises(StoreUnavailable, match="Timeout"):
        link.call("BLPOP", link.key("wake_up", "nobody"), 1.5)


def test_the_new_timeout_outlasts_a_look_at_an_idle_connection(link):
    connection = link.address.connect(patience=0.05)
    assert not connection.can_read()
    connection.send_command("BLPOP", link.key("wake_up", "nobody"), 1.5)
    with pytest.raises(redis.TimeoutError):
        connection.read_response()


def test_an_idle_connection_that_redis_closed_is_noticed_without_sending(link):
    connection = link.address.connect()
    connection.send_command("CLIENT", "ID")
    number = connection.read_response()
    assert not connection.can_read()
    link.call("CLIENT", "KILL", "ID", number)
    with pytest.raises(redis.ConnectionError):
        wait_until(connection.can_read, "the connection to end", timeout=10)


def test_a_connection_asks_our_sentinels_where_the_master_is():
    pool = Address(f"redis+sentinel://127.0.0.1:{free_port()}/main").pool()
    with pytest.raises(redis.sentinel.MasterNotFoundError, match="no sentinel answered"):
        pool.make_connection().connect()


def test_redis_py_does_not_try_again_by_itself(monkeypatch):
    tries, connect = [], redis.Connection._connect
    monkeypatch.setattr(redis.Connection, "_connect", lambda it: tries.append(it) or connect(it))
    with pytest.raises(StoreUnavailable):
        Link(Address(f"redis://127.0.0.1:{free_port()}"), "any").call("PING")
    assert len(tries) == 1
