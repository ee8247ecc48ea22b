"""The two stores are read alike and written differently. These hide the difference."""

import time
from functools import partial
from itertools import count

from dagexec import Workflow
from dagexec.backends.fleet.redis.claims import LaneClient
from dagexec.backends.fleet.redis.commits import Commit, CoordinatorClient
from dagexec.backends.fleet.redis.locks import RedisLocks
from dagexec.backends.fleet.redis.membership import CoordinatorInfo, WorkerInfo
from dagexec.model.events import Outcome
from dagexec.records.codec import RunInfo, decode_journal, pack
from dagexec.records.report import Report
from dagexec.records.writer import RunWriter
from dagexec.scheduler.assignments import ALONE, Assignment
from dagexec.scheduler.state import initial_state
from dagexec.service.preparation import Choices

WORKER = WorkerInfo("w1", "host:1", ("default",), 2, (), True, "", 0.0)


def graph_of(flow):
    return Choices().for_fleet(flow._builder, imports=False)


GRAPH = graph_of(Workflow("nightly").then("a", run="true").then("b", run="true"))


def new_run(store, run, graph=GRAPH, **fields):
    """Return the arguments of a store's `create`."""
    fields = {"name": "nightly", "user": "ada", "total": len(graph.tasks)} | fields
    info = RunInfo(run, mode="waves", created=time.time(), **fields)
    return info, RunWriter(initial_state(graph, partial(store.values, run)))


def assignment(task, kind=ALONE, fence=None, rates=None):
    flags = dict.fromkeys(["is_item", "cleanup", "may_see_failures", "feeds", "may_halt"], False)
    flags["no_cache"] = flags["is_retry"] = False
    blanks = dict.fromkeys(["spec_key", "args", "inputs", "sources", "outlook", "scope"])
    flags["failures"], blanks["deadline"] = 0, None
    flags["per_slot"], blanks["steps"] = 1, None
    return Assignment(
        task, fence, rates, f"t{task}", 1, GRAPH.tasks[0].spec, kind=kind, **flags, **blanks
    )


def success(*tasks, **fields):
    return Report([Outcome(task, 1, 1.0, 2.0) for task in tasks], **fields)


def journal(store, run):
    """Return the entries of a run in Redis that its owner has not committed."""
    return store.link.call("LRANGE", store.link.key("journal", run), 1, -1)


def events(store, run):
    return [event for _, event in decode_journal(journal(store, run), partial(store.values, run))]


class _Writer:
    def __init__(self, store):
        self.store = store
        self.runs = {}
        """The `RunWriter` of each run."""


class SqliteWriter(_Writer):
    def __init__(self, store):
        super().__init__(store)
        self.locks = store.locks
        self._ownerships = {}

    def create(self, run, graph=GRAPH, **fields):
        self._ownerships[run] = self.store.owners.take(run)
        info, self.runs[run] = new_run(self.store, run, graph, **fields)
        self.store.create(info, self.runs[run])
        self.store.update(run, "running", None, info.total, 0)

    def commit(self, run, logs=()):
        self.store.commit(run, self.runs[run].changes(), logs)

    def record(self, run, report):
        self.runs[run].values.unsaved |= report.values
        self.commit(run, report.logs)

    def request(self, run, *requests):
        self.locks.request(run, requests)

    def finish(self, run):
        self.store.update(run, "succeeded", time.time(), 2, 2)
        self.locks.release_all(run)
        self._ownerships.pop(run).release()

    def expire(self, run, summary=False):
        """Have a finished run's time be up, and the store notice."""
        days = 91 if summary else 8
        for table in ("runs", "summaries"):
            statement = f"UPDATE {table} SET finished = ? WHERE id = ?"
            self.store._database.query(statement, time.time() - days * 86400, run)
        self.create("later")
        self.finish("later")
        self.store.delete("later", force=False)

    def die(self):
        while self._ownerships:
            self._ownerships.popitem()[1].release()

    def stop_request(self, run):
        return self.store.take_stop_request(run)

    def set_format(self, run, number):
        self.store._database.query("UPDATE runs SET format = ? WHERE id = ?", number, run)

    def lose_tasks(self, run):
        self.store._database.query("DELETE FROM chunks WHERE run = ?", run)

    def traces_of(self, run):
        """Return whatever in the store still names a run, but for the history of locks."""
        with self.store._database.transaction() as db:
            return [it for it in db.iterdump() if run in it and "ticket_changes" not in it]


class RedisWriter(_Writer):
    """Stands in for one coordinator, and makes lanes."""

    def __init__(self, store, name="first"):
        super().__init__(store)
        self.name = name
        self.client = CoordinatorClient(store.link, name)
        self.locks = RedisLocks(store.link, name)
        self._lanes = count()
        store.presence.announce(CoordinatorInfo(name, "host:1", True), 600)

    def create(self, run, graph=GRAPH, key=None, **fields):
        info, self.runs[run] = new_run(self.store, run, graph, **fields)
        self.store.create(info, self.runs[run], owner=self.name, key=key)
        self.commit(run, status="running", cap=100)

    def decide(self, run, *assignments, events=None, requests=(), withdraws=False, **fields):
        """Return a commit that acts on the journal, by default all of it, and offers tasks."""
        return Commit(
            run,
            len(journal(self.store, run)) if events is None else events,
            stop_level=0,
            withdraws=withdraws,
            has_finished="finished" in fields,
            fields=fields,
            changes=self.runs[run].changes(),
            lock_requests=list(requests),
            offers=[pack(("default", 2**63 + each.task, each)) for each in assignments],
            queues=["default"],
        )

    def commit(self, run, *assignments, **options):
        self.client.wait(0)
        return self.client.commit([self.decide(run, *assignments, **options)])[0]

    def lane(self, run, name=None, lease=600):
        name = name or f"{WORKER.id}.1.{next(self._lanes)}"
        return LaneClient(self.store, run, "default", 0.0, name, WORKER, lease)

    def record(self, run, report):
        self.lane(run).exchange(report, "close")

    def request(self, run, *requests):
        self.commit(run, requests=requests)

    def finish(self, run):
        self.commit(run, status="succeeded", finished=time.time(), done=2)

    def expire(self, run, summary=False):
        link = self.store.link
        link.call("ZADD", link.key("expiring_summaries" if summary else "expiring"), 1, run)
        self.store.presence.membership()

    def die(self):
        self.store.link.call("DEL", self.store.link.key("coordinator", self.name))

    def stop_request(self, run):
        return next(iter(events(self.store, run)), None)

    def set_format(self, run, number):
        self.store.link.call("HSET", self.store.link.key("run", run), "format", number)

    def lose_tasks(self, run):
        self.store.link.call("DEL", self.store.link.key("records", run))

    def traces_of(self, run):
        """Return the lasting keys that are named after a run or that hold its id."""
        link = self.store.link
        keys = link.call("KEYS", link.key.prefix + "*")
        lasting = [key for key in keys if not 0 < link.call("TTL", key) <= 60]
        lasting = [key for key in lasting if not key.endswith(b":unread")]
        return [key for key in lasting if run.encode() in key + link.call("DUMP", key)]
