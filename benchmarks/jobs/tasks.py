"""The function that dagexec and Dramatiq run."""


def echo(item: int) -> int:
    return item
