"""Scenarios in which Celery's messages are lost or delivered twice."""

import time
from collections import Counter

import msgspec

from dagexec.backend.fleet.app import GATHER, LANE
from dagexec.testing.drill.plays import MODES, layers
from dagexec.testing.drill.stage import Stage


class Meddler:
    """Competes with the workers for their queue's messages."""

    def __init__(self, stage: Stage) -> None:
        self.meddled: Counter[tuple[str, str]] = Counter()
        """How many messages it has dropped or copied, by Celery task and run."""
        self._link = stage.fleet.store.link
        self._queue = self._link.key("messages", "default")
        self._copied: set[bytes] = set()

    def meddle(self, copies: int, most: int) -> None:
        """Wait a moment for a message, and put back so many copies.

        Past `most` of one kind for one run, a message goes back as it was.
        """
        if not (taken := self._link.call("BRPOP", self._queue, 0.1)):
            return
        message: bytes = taken[1]
        headers = msgspec.json.decode(message)["headers"]
        kind = headers["task"], headers["argsrepr"].split("'")[1]
        if message in self._copied or self.meddled[kind] >= most:
            self._link.call("RPUSH", self._queue, message)
            time.sleep(0.005)  # Gives a worker its turn.
            return
        self.meddled[kind] += 1
        self._copied.add(message)
        self._link.send([("RPUSH", self._queue, message)] * copies)


def meddle_with_messages(stage: Stage, copies: int, most: int) -> None:
    """Runs have one lane at a time, so that none makes up for the loss of another."""
    stage.worker()
    stage.coordinator()
    meddler = Meddler(stage)
    waves, eager = stage.submit(layers(mode, depth=30, width=1, seconds=0.02) for mode in MODES)
    eager_runs = [eager]
    give_up = time.monotonic() + stage.patience

    def has_caught_an_eager_lane() -> bool:
        return any((LANE, run.id) in meddler.meddled for run in eager_runs)

    while time.monotonic() < give_up:
        if all(run.info().finished for run in [waves, *eager_runs]):
            if has_caught_an_eager_lane():
                break
            # An eager run may need only one message, and Redis gives it to the worker, which has
            # waited longest. Of several at once, the worker cannot be first for all.
            eager_runs += stage.submit(
                layers("eager", depth=3, width=1, seconds=0.02) for _ in range(4)
            )
        stage.pause(0)
        meddler.meddle(copies, most)
    missed = {(LANE, waves.id), (GATHER, waves.id)} - meddler.meddled.keys()
    stage.require(not missed, f"the drill caught no message of these kinds: {missed}")
    stage.require(has_caught_an_eager_lane(), "the drill caught no lane of an eager run")
    stage.finish()
