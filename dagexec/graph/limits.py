"""The sizes past which input is refused. docs/guarantees.md lists them for users."""

FILE_BYTES = 256 * 2**20
NESTING = 64
ALIAS_EXPANSION = 10_000_000
"""Values that a file's aliases may stand for, in total."""

TASKS = 10_000_000
"""The highest `max_tasks`."""
EDGES = 30_000_000
NAME_LENGTH = 256
"""Characters in a task id, or in the name of a workflow, queue, lock or pool."""
PRIORITY = 1000
DURATION = 10 * 365 * 86400

VALUE_BYTES = 16 * 2**20
ATTEMPT_LOG_HEAD = 2**20
ATTEMPT_LOG_TAIL = 2**18
RUN_LOG_BYTES = 256 * 2**20
ERROR_CHARACTERS = 20_000
