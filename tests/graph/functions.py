"""Functions for the workflows of these tests to name."""


def count(table: str, limit: int = 10) -> int:
    return limit


def total(counts: list[int]) -> int:
    return sum(counts)


def echo(text: str, anything):
    return [text, anything]
