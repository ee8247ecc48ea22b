"""Whether a set-up can keep dagexec's guarantees, and what to change if not."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from dagexec import settings
from dagexec.backends.fleet.redis.requirements import OLDEST_REDIS, ShardedServer, probe_server
from dagexec.backends.local.sqlite.location import locate
from dagexec.engine.observer import worker_options
from dagexec.errors import DagexecError, StoreUnavailable
from dagexec.model import limits
from dagexec.model.resources import QueueSlots, describe_queue
from dagexec.model.wording import some
from dagexec.service.why import lock_table

if TYPE_CHECKING:
    from dagexec.backends.fleet.redis.link import Link
    from dagexec.backends.fleet.redis.membership import Membership, WorkerInfo
    from dagexec.backends.fleet.redis.store import RedisStore
    from dagexec.backends.local.sqlite.store import SqliteStore

_NEARLY_FULL = 0.9
_REACH_STORAGE = "check DAGEXEC_STORAGE there, its mount or credentials, and that it has room"
_SAME_STORAGE = "set DAGEXEC_STORAGE everywhere to one shared folder, or one object store's URL"
_SPARE_CLIENTS = 32
"""For coordinators, dashboards and the command line."""

Status: TypeAlias = Literal["ok", "unknown", "warning", "problem"]


class Finding(NamedTuple):
    """The result of one check."""

    check: str
    status: Status
    """`unknown`: Redis would not say. `problem`: runs cannot proceed, or may be lost."""
    detail: str
    fix: str | None = None


def examine(store: "RedisStore | SqliteStore") -> list[Finding]:
    """Check a store and its fleet. If the first finding is a problem, it is out of reach."""
    if store.is_fleet is False:
        history = _history(store)
        is_usual = history.status != "ok" or not os.environ.get("DAGEXEC_STORAGE")
        return [history] if is_usual else [history, _local_storage(store)]
    link = store.link
    try:
        link.call("PING")
    except StoreUnavailable as error:
        fix = "check that Redis is running, and the host, port and password in the broker URL"
        return [Finding("reachability", "problem", str(error), fix)]
    reached = f"Redis answers at {link.address}, namespace {link.key.namespace}"
    facts = _facts(link)
    failover = [_failover(facts)] if link.address.has_sentinels else []
    findings = [Finding("reachability", "ok", reached), *judge_redis(facts), *failover]
    if any(it.status == "problem" for it in findings if it.check in ("version", "topology")):
        return findings  # Whatever failed from here on would only be their consequence.
    return [*findings, *_fleet(store, facts)]


def judge_redis(facts: Mapping[str, str]) -> list[Finding]:
    """Judge a server by what HELLO, INFO and CONFIG GET said, of which any may be missing."""
    return [
        _version(facts),
        _topology(facts),
        _persistence(facts),
        _eviction(facts),
        _memory(facts),
    ]


def awaited_queues(store: "RedisStore") -> Counter[str]:
    """How many tasks wait for a worker on each queue."""
    awaited = +Counter(store.backlog())
    # A task with locks is not offered until it has them, and gives them up while unserved.
    requests = lock_table(store).requests.values()
    awaited.update(it.queue for it in requests if it.queue and not it.holds)
    return awaited


def _history(store: "SqliteStore") -> Finding:
    try:
        next(iter(store.runs()), None)
    except StoreUnavailable as error:
        return Finding("history", "problem", str(error), "set DAGEXEC_HOME to a folder you own")
    folder = locate(settings.home()).folder
    detail = f"no broker is set, so runs stay on this machine, recorded in {folder}"
    return Finding("history", "ok", detail)


def _facts(link: "Link") -> dict[str, str]:
    """Gather what Redis will say of itself. Many refuse CONFIG, and some refuse INFO."""
    pairs: list[Any] = []
    questions = [("CONFIG", "GET", name) for name in ("appendfsync", "min-replicas-to-write")]
    for command in [("HELLO", 2), *questions]:
        with suppress(StoreUnavailable):
            reply = link.call(*command)
            pairs += zip(reply[::2], reply[1::2], strict=True)
    with suppress(StoreUnavailable):
        pairs += [line.split(b":", 1) for line in link.call("INFO").splitlines() if b":" in line]
    return {
        name.decode(): value.decode(errors="replace")
        for name, value in pairs
        if isinstance(value, bytes)
    }


def _unknown(check: str, wanted: str, command: str = "INFO") -> Finding:
    fix = f"allow this user {command}, or have Redis's owner confirm {wanted}"
    return Finding(check, "unknown", "Redis does not tell this user", fix)


def _version(facts: Mapping[str, str]) -> Finding:
    version = facts.get("version") or facts.get("redis_version", "")
    major = version.partition(".")[0]
    if not major.isdigit():
        return _unknown("version", f"version {OLDEST_REDIS}.0 or later")
    if int(major) < OLDEST_REDIS:
        fix = f"upgrade Redis to {OLDEST_REDIS}.0 or later"
        return Finding("version", "problem", f"{version} is too old", fix)
    return Finding("version", "ok", version)


def _topology(facts: Mapping[str, str]) -> Finding:
    mode = facts.get("mode") or facts.get("redis_mode")
    if "dragonfly_version" in facts:
        detail = "Dragonfly is not supported: it refuses scripts that use undeclared keys"
        return Finding("topology", "problem", detail, "use Redis or Valkey")
    if mode is None:
        return _unknown("topology", "that it is not a cluster")
    if mode == "cluster":
        fix = "use a Redis with `cluster-enabled no`, and Sentinel for failover"
        return Finding("topology", "problem", "Redis Cluster is not supported", fix)
    if mode == "sentinel" or facts.get("role", "master") != "master":
        kind = "sentinel" if mode == "sentinel" else "replica"
        fix = "name the primary in the URL, or use redis+sentinel://host:port/name"
        return Finding("topology", "problem", f"this is a {kind}, which takes no writes", fix)
    return Finding("topology", "ok", "a primary, not in a cluster")


def _persistence(facts: Mapping[str, str]) -> Finding:
    if "aof_enabled" not in facts:
        return _unknown("persistence", "`appendonly yes`")
    if "err" in (facts.get("aof_last_write_status"), facts.get("rdb_last_bgsave_status")):
        fix = "read Redis's log, and check its disk's space and permissions"
        return Finding("persistence", "problem", "Redis's last write to disk failed", fix)
    if facts["aof_enabled"] != "1":
        detail = "the append-only file is off, so a restart loses all since the last snapshot"
        fix = "run `CONFIG SET appendonly yes`, and put `appendonly yes` in redis.conf"
        return Finding("persistence", "warning", detail, fix)
    if facts.get("appendfsync") == "no":
        detail = "the append-only file is never synced, so a power cut loses many seconds"
        return Finding("persistence", "warning", detail, "set `appendfsync everysec`")
    return Finding("persistence", "ok", "the append-only file is on")


def _eviction(facts: Mapping[str, str]) -> Finding:
    if "maxmemory_policy" not in facts:
        return _unknown("eviction", "`maxmemory-policy noeviction`")
    policy, limit = facts["maxmemory_policy"], int(facts.get("maxmemory", 0))
    if policy != "noeviction":
        when = "when Redis is full" if limit else "if Redis is given a memory limit"
        detail = f"{policy} will delete runs' records {when}"
        fix = "set `maxmemory-policy noeviction`"
        return Finding("eviction", "problem" if limit else "warning", detail, fix)
    return Finding("eviction", "ok", "noeviction")


def _memory(facts: Mapping[str, str]) -> Finding:
    if "maxmemory" not in facts:
        return _unknown("memory", "that `maxmemory` is set")
    if not (limit := int(facts["maxmemory"])):
        detail = "there is no limit, so the kernel will kill a Redis that outgrows its machine"
        fix = "set `maxmemory` to about half of the memory of its machine or container"
        return Finding("memory", "warning", detail, fix)
    share = int(facts.get("used_memory", 0)) / limit
    detail = f"{share:.0%} of maxmemory is used"
    if share < _NEARLY_FULL:
        return Finding("memory", "ok", detail)
    fix = (
        "raise `maxmemory`, remove runs with `dagexec delete RUN`, or shorten DAGEXEC_RETENTION on"
        " the coordinators"
    )
    status: Status = "problem" if share >= 1 else "warning"
    return Finding("memory", status, f"{detail}, and a full Redis refuses writes", fix)


def _clients(facts: Mapping[str, str], membership: "Membership") -> Finding:
    """Warn unless there is room for every slot to connect, as new workers do in a rollout."""
    if not {"maxclients", "connected_clients"} <= facts.keys():
        return _unknown("clients", "that `maxclients` is well above the fleet's slots")
    limit = int(facts["maxclients"])
    spare = limit - int(facts["connected_clients"])
    wanted = max(sum(it.slots for it in membership.workers) + _SPARE_CLIENTS, limit // 10)
    detail = f"{spare:,} of {limit:,} connections are spare"
    if spare < wanted:
        fix = f"raise `maxclients` to at least {limit - spare + 2 * wanted}"
        return Finding("clients", "warning", f"{detail}, and each busy slot takes one", fix)
    return Finding("clients", "ok", detail)


def _failover(facts: Mapping[str, str]) -> Finding:
    wanted = "`min-replicas-to-write 1`"
    if "min-replicas-to-write" not in facts:
        return _unknown("failover", wanted, "CONFIG GET")
    if facts["min-replicas-to-write"] == "0":
        detail = "a primary that is cut off still takes writes, so tasks may run twice"
        return Finding("failover", "warning", detail, f"set {wanted}, and keep two replicas")
    return Finding("failover", "ok", "a primary with no replica refuses writes")


def _fleet(store: "RedisStore", facts: Mapping[str, str]) -> Iterator[Finding]:
    try:
        probe_server(store.link)
        membership = store.presence.membership()
        unattended = sum(not info.is_live for info in store.unfinished())
        awaited = awaited_queues(store)
    except ShardedServer as error:
        fix = "use a database with one shard and no clustering, or connect to Redis directly"
        yield Finding("sharding", "problem", str(error), fix)
    except StoreUnavailable as error:
        rules = f"~{store.link.key.prefix}* +@all -@dangerous +info"
        fix = f"mend any problem above; a user with an ACL needs `{rules}`"
        yield Finding("access", "problem", str(error), fix)
    else:
        paused = membership.paused
        yield _clients(facts, membership)
        yield _coordinators(membership, unattended)
        yield from _queues(membership, {it: n for it, n in awaited.items() if it not in paused})
        for pause in paused.values():
            yield Finding("pause", "warning", str(pause), f"when it is time, run `{pause.remedy}`")
        yield from _paused_workflows(store)
        yield from _storage(store, membership)
        yield from _notifications(store, membership)
        for mismatch in membership.of_other_formats():
            yield Finding("format", "warning", mismatch, 'see "Upgrading" in CHANGELOG.md')


def _paused_workflows(store: "RedisStore") -> Iterator[Finding]:
    """Name them, since nothing else tells of a pause that was forgotten."""
    from dagexec.backends.fleet.redis.registry import Registry

    if names := [repr(it.name) for it, _ in Registry(store).every() if it.state.paused]:
        fix = "when it is time, run `dagexec resume --workflow NAME`"
        yield Finding("pause", "warning", f"paused workflows: {some(names, 5)}", fix)


def _local_storage(store: "SqliteStore") -> Finding:
    try:
        if storage := store.storage():
            storage.create()
            storage.probe()
    except DagexecError as error:
        return Finding("storage", "problem", str(error), _REACH_STORAGE)
    return Finding("storage", "ok", f"{store.storage_config.url} can be written and read")


def _storage(store: "RedisStore", membership: "Membership") -> Iterator[Finding]:
    """Check that every worker, and this process, reaches one and the same storage."""
    groups: dict[str | None, list[WorkerInfo]] = {}
    findings = []
    for worker in sorted(membership.workers, key=lambda it: it.name):
        status = worker.storage
        if status is None or status.identity:
            groups.setdefault(status.identity if status else None, []).append(worker)
        elif status.problem:
            detail = f"on worker {worker.name}, {status.problem}"
            findings.append(Finding("storage", "problem", detail, _REACH_STORAGE))
        else:
            detail = f"worker {worker.name} has had no answer yet from {status.url}"
            findings.append(Finding("storage", "unknown", detail, _REACH_STORAGE))
    if len(groups) > 1:
        detail = "; ".join(map(_storage_of, groups.values()))
        findings.append(Finding("storage", "problem", f"workers differ: {detail}", _SAME_STORAGE))
    yield from findings or [_own_storage(store, *next(iter(groups.items()), (None, [])))]


def _own_storage(store: "RedisStore", theirs: str | None, workers: "list[WorkerInfo]") -> Finding:
    """Compare this process's storage with the one that all workers have, if they have one."""
    url = store.storage_setting.url
    if not url and theirs is None:
        detail = f"none is set, so values go through Redis, up to {limits.VALUE_BYTES >> 20} MiB"
        return Finding("storage", "ok", detail)
    try:
        own = (storage := store.storage()) and storage.identity()
    except DagexecError as error:
        return Finding("storage", "warning", f"here, {error}", _REACH_STORAGE)
    if not workers:
        return Finding("storage", "ok", f"{url} can be reached from here")
    if own is None or own != theirs:
        here = f"{url}, which is not theirs" if url else "none, so it cannot read what they store"
        detail = f"{_storage_of(workers)}; this process has {here}"
        return Finding("storage", "warning", detail, _SAME_STORAGE)
    return Finding("storage", "ok", f"every worker reaches {url}")


def _storage_of(workers: "list[WorkerInfo]") -> str:
    first, others = workers[0], len(workers) - 1
    who = f"{first.name} and {others:,} more have" if others else f"{first.name} has"
    status = first.storage
    return f"{who} {status.url} (marked {status.identity})" if status else f"{who} no storage"


def _coordinators(membership: "Membership", unattended: int) -> Finding:
    if alive := membership.services:
        return Finding("coordinators", "ok", f"{alive} alive")
    fix = "start one, or two for failover, with: dagexec coordinator"
    if unattended:
        detail = f"none is alive; runs waiting for one: {unattended:,}"
        return Finding("coordinators", "problem", detail, fix)
    return Finding("coordinators", "warning", "none is alive, so submitted runs would wait", fix)


def _queues(membership: "Membership", awaited: Mapping[str, int]) -> Iterator[Finding]:
    slots, command = membership.slots(), "dagexec worker --import PACKAGE"
    serving = QueueSlots(slots, membership.capacities())
    unserved = sorted(it for it in awaited if serving.of(it) is None)
    for queue in unserved:
        name = describe_queue(queue)
        detail = f"no worker serves queue {name}; tasks waiting on it: {awaited[queue]:,}"
        yield Finding(
            "queues", "problem", detail, f"start one with: {command} {worker_options(queue)}"
        )
    if slots and not unserved:
        served = ", ".join(f"{queue} {count}" for queue, count in sorted(slots.items()))
        yield Finding("queues", "ok", f"slots: {served}")
    elif not unserved:
        yield Finding("queues", "warning", "no worker takes tasks", f"start one with: {command}")


def _notifications(store: "RedisStore", membership: "Membership") -> Iterator[Finding]:
    from dagexec.service.destinations import problems

    found = problems(store, membership.destinations)
    yield from (Finding("notifications", "warning", detail, fix) for detail, fix in found)
    if membership.destinations and not found:
        defined = ", ".join(sorted(membership.destinations))
        yield Finding("notifications", "ok", f"destinations: {defined}")
