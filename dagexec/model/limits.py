"""The sizes past which input is refused. docs/reference/limits.md lists them for users."""

FILE_BYTES = 256 * 2**20
FILE_VALUES = 25_000_000
"""Keys and values in a file, a list or mapping counting as two. A task of five fields has 18."""
NESTING = 64
ALIAS_EXPANSION = 20_000_000
"""Values that a file's aliases may stand for, in total. Every 16 characters count as one more."""
ALIAS_EXPANSION_PER_BYTE = 100
"""The same for each byte of the file, so that a small file is never much work."""
FAULTS = 1000
"""After this many, looking for more only costs time."""

TASKS = 10_000_000
"""The highest `max_tasks`."""
EDGES = 30_000_000
DEFAULTS_BYTES = 512 * 2**20
"""The size of `defaults`, once for each distinct spec, since each is stored with a copy."""
SUB_WORKFLOW_DEPTH = 10
SUB_WORKFLOW_TASKS = 100_000
"""In all the sub-workflows of a workflow, once for each use. A fan-out is one use."""
SUB_WORKFLOW_BYTES = 64 * 2**20
NAME_LENGTH = 256
"""Characters in a task id, or in the name of a workflow, queue, lock or pool."""
PRIORITY = 1000
RESOURCES = 16
"""Kinds that one task needs, or that one worker has."""
GPUS = 1024
DURATION = 10 * 365 * 86400

CONDITION_LENGTH = 4096
CONDITION_VALUES = 100_000
"""Values in anything that a condition reads whole. Every 16 bytes of text count as one more."""
CONDITION_TURNS = 10_000
"""Turns of all its loops together. The CEL library sets and enforces this."""
CONDITION_STEPS = 1_000_000
FAN_OUT_CONDITION_STEPS = 50_000_000
"""For all the items of a fan-out together, not counting the free steps of each."""
FREE_CONDITION_STEPS = 500

VALUE_BYTES = 16 * 2**20
PRINTED_VALUE_BYTES = 256 * 2**20
"""Of a command with `value: stdout`, whose output is held in memory."""
SNAPSHOT_BYTES = 64 * 2**20
"""The files that are shipped with a run, before compression."""
SNAPSHOT_FILES = 20_000
ATTEMPT_LOG_HEAD = 2**20
ATTEMPT_LOG_TAIL = 2**18
RUN_LOG_BYTES = 256 * 2**20
ERROR_CHARACTERS = 20_000

SUMMARY_PARAMS = 64
"""A run's summary holds its first params, and only those select it."""
SUMMARY_TEXT = 256
"""Characters of a param or a note in a summary."""
SUMMARY_ACTIONS = 50
PAGE_OF_RUNS = 1000
PAUSED_QUEUES = 1000

CRON_LENGTH = 1000
REGISTERED_PARAMS_BYTES = 64 * 1024
"""The declarations and defaults of a registered workflow's params."""
BACKFILLS = 10
"""Under way at once, for one workflow."""
BACKFILL_TIMES = 10_000
BACKFILL_CONCURRENCY = 100
BACKFILL_PARAMS_BYTES = 4 * 1024

RETRY_AFTERS = 1000
"""How often a task that does not poll may raise `RetryAfter`."""
NOTE_LENGTH = 1000
"""Characters in the note of an approval, and those kept of the reason for a skip."""
COORDINATOR_READ_BYTES = 16 * 2**20
"""Of a value that a condition names, or that is a typed param of a sub-workflow."""
