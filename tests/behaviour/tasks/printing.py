"""Task functions that show their surroundings."""

import os
import sys

from dagexec import Context


def surroundings():
    return [os.getcwd(), os.environ.get("COLOUR"), "DAGEXEC_BROKER" in os.environ]


def leak(ctx: Context):
    print("out", os.environ["API_KEY"])
    raise PermissionError(f"{os.environ['API_KEY']} was refused")


def chatter(item):
    print(f"item {item}")
    print("warning", file=sys.stderr)
