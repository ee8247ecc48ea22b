"""The name of every key. Scripts get the same names, as `key.journal(run)` and so on."""

import re

from dagexec.errors import UsageError
from dagexec.model.names import plain_text

TEMPLATES = {
    # Runs
    "runs": "runs",  # sorted set: every run, by when it was created
    "expiring": "runs:expiring",  # sorted set: finished runs, by when their keys expire
    "orphans": "runs:orphans",  # sorted set: unfinished runs with no owner, by age
    "submission": "key:{}",  # string: the run that a submission key names
    "durations": "durations:{}",  # string: how long a workflow's tasks last took
    "counters": "counters",  # hash: running totals for metrics
    "reply": "reply:{}",  # string that expires: what a server answered to a request
    "probe": "probe",  # the start of keys that last a moment: see lua/probe.lua
    "storage_id": "storage-id",  # string: names this namespace's folder in storage
    "untidy": "runs:untidy",  # sorted set: with storage, runs yet to be tidied, by their end
    "sweeping": "sweeping",  # string that expires: a worker has taken its turn to sweep
    # Summaries, which outlast their runs: see lua/shared/summaries.lua
    "summaries": "summaries",  # hash: by run
    "expiring_summaries": "summaries:expiring",  # sorted set: finished runs, by when they go
    "ids": "summaries:ids",  # sorted set: every run, by its id
    "index": "index:{}",  # sorted set: the runs that have a term, by when they were created
    "indexed_until": "summaries:until",  # string: every run created before then has a summary
    "older_runs": "summaries:format-1",  # set: unfinished runs that an older version may change
    # Registered workflows
    "workflows": "workflows",  # sorted set: their names, in order
    "workflows_due": "workflows:due",  # sorted set: by when a coordinator should next look
    "workflow": "workflow:{}",  # hash: see lua/shared/workflows.lua
    "workflow_missed": "workflow-missed:{}",  # list: its missed times, newest first
    "workflow_times": "workflow-times:{}",  # sorted set: its runs, by their scheduled time
    # Notifications and metrics: see lua/shared/signals.lua
    "outbox": "outbox:{}",  # sorted set: a destination's notices, by when to try each
    "outboxes": "outboxes",  # sorted set: destinations, by their latest notice
    "measured": "measured",  # sorted set: workflows that have figures, by their latest event
    "figures": "figures:{}",  # hash: a workflow's counts and latest times
    # The cache
    "cache": "cache",  # hash: entries by key, and their total size as `bytes`
    "cache_expiries": "cache:expiries",  # sorted set: keys, by when they expire
    # Shipped code, by its digest
    "snapshot": "snapshot:{}",  # hash: its parts by offset, on a fleet without storage
    "snapshot_runs": "snapshot:{}:runs",  # set: the runs that keep it
    # One run
    "run": "run:{}",  # hash: see lua/create.lua
    "records": "run:{}:records",  # sorted set: chunks of tasks, by position
    "phases": "run:{}:phases",  # string: the phases column
    "values": "run:{}:values",  # hash: large values, or parts of them, by key
    "journal": "run:{}:journal",  # list of [time, event]: see lua/shared/journal.lua
    "logs": "run:{}:logs",  # list of chunks
    "log_index": "run:{}:log-positions",  # sorted set: positions of chunks, by task
    "restored_logs": "run:{}:restored-logs:{}",  # list that expires: see lua/restore.lua
    "ready": "run:{}:ready",  # sorted set: see lua/shared/ready.lua
    "pending": "run:{}:pending",  # list: the staged parts of a large commit
    "paused": "run:{}:paused",  # string that expires: why it cannot go on
    "idle_lanes": "run:{}:idle:{}",  # list on which a queue's idle lanes block
    "declined": "run:{}:declined",  # hash: which worker could not run what, and how often
    "chords": "run:{}:chords",  # hash: which lanes of its unfinished chords have ended
    "versions": "run:{}:versions",  # hash: see lua/shared/versions.lua
    "run_snapshots": "run:{}:snapshots",  # set: the digests of the shipped code that it keeps
    "run_requests": "run:{}:tickets",  # set: the ids of its lock requests
    # One run in format 1, until it is upgraded
    "format_1_graph": "run:{}:graph",
    "format_1_log_index": "run:{}:log-index",
    "format_1_queues": "run:{}:queues",
    "format_1_ready": "run:{}:ready:{}",
    # Lanes and workers
    "messages": "messages:2:{}",  # list: Celery's queue, which only this format's workers read
    "streak": "messages:streak:{}",  # string that expires: see lua/shared/sub_queues.lua
    "sub_queues": "sub-queues:{}",  # sorted set: a queue's, by their latest message
    "sub_queue_bell": "sub-queue-bell:{}",  # list: see lua/shared/sub_queues.lua
    "gave_way": "gave-way:{}",  # string that expires: how many of a queue's lanes lately did
    "heads": "heads",  # hash: for a queue, when its latest started lane was sent
    "lane": "lane:{}",  # hash: see lua/shared/lanes.lua
    "leases": "leases",  # sorted set: lanes, by when their lease ends
    "workers": "workers",  # set of ids
    "worker": "worker:{}",  # string that expires: its description
    "worker_bell": "worker:{}:bell",  # list that expires: it has freed resources
    "drain": "worker:{}:drain",  # string that expires: who asked it to drain
    "paused_queues": "paused-queues",  # hash: a `QueuePause` for each
    # Coordinators
    "coordinators": "coordinators",  # set of ids
    "coordinator": "coordinator:{}",  # string that expires: its description
    "owned": "coordinator:{}:runs",  # set
    "unread": "coordinator:{}:unread",  # set: its runs that need a look
    "wake_up": "coordinator:{}:bell",  # list on which it blocks
    # Rates
    "rate": "rate:{}",  # hash that expires: see lua/shared/rates.lua
    # Locks, which runs of every format share
    "lock_requests": "tickets:requests",  # hash: what each asks for
    "lock_statuses": "tickets:standings",  # hash: each one's [number, place, state, fence]
    "lock_changes": "tickets:changes",  # list: the ids of the latest to change
    "lock_counters": "tickets:marks",  # hash: version, reordered, number, fence
    "lock_listeners": "tickets:listeners",  # set: coordinators to wake on a change
}


class Keys:
    """The keys of one namespace."""

    def __init__(self, namespace: str) -> None:
        if not re.fullmatch(r"[\w.-]{1,64}(:drill-\w+)*", namespace):
            raise UsageError(f"namespace {namespace!r} must be letters, digits, '.', '-' or '_'")
        self.namespace = namespace
        self.prefix = f"dagexec:{namespace}:"

    def __call__(self, name: str, *parts: str) -> str:
        return self.prefix + TEMPLATES[name].format(*map(plain_text, parts))


def in_lua(source: str) -> str:
    """Replace each `key.journal(run)` in a script by the expression that builds the key's name.

    Functions would be made anew at every call of the script. `KEYS[1]` is the namespace's prefix.
    """

    def expression(call: re.Match[str]) -> str:
        parts = [f"' .. ({part}) .. '" for part in call[2].split(", ")]
        return f"(KEYS[1] .. '{TEMPLATES[call[1]].format(*parts)}')".replace(" .. ''", "")

    return re.sub(r"\bkey\.(\w+)\(((?:[^()]|\([^()]*\))*)\)", expression, source)
