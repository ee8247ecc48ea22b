"""The one way in which the cache declines a task."""


class NotCacheable(Exception):
    """It is not certain what a task depends on, so it just runs. The message says why."""
