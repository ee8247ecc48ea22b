"""The rule for a pool's rate, which is written once for a machine and once for a fleet."""

from collections import defaultdict
from pathlib import Path
from random import Random

import msgspec
import pytest

from dagexec import Workflow
from dagexec.backends.fleet.redis import scripts
from dagexec.model.policies import RatedPool
from dagexec.scheduler.rates import Pace, Rate, take_start

POOLS = {"quick": RatedPool(200, 1.0), "slow": RatedPool(3, 10.0), "rare": RatedPool(2, 300.0)}
SCRIPT = f"""
local NOW, key = tonumber(ARGV[1]), {{rate = function(pool) return ARGV[3] .. pool end}}
{(Path(scripts.__file__).parent / "lua/shared/rates.lua").read_text()}
return string.format('%.6f', take_start(cmsgpack.unpack(ARGV[2])) or -1)
"""


@pytest.mark.parametrize("seed", range(3))
def test_the_script_decides_as_the_scheduler_does(redis_store, seed):
    random, link = Random(seed), redis_store.link
    now, paces, calls, expected = 1.8e9, defaultdict(Pace), [], []
    for _ in range(500):
        now += random.random() * random.choice([0.002, 0.002, 1, 20])
        names = random.sample(sorted(POOLS), random.choice([1, 1, 2]))
        rates = [Rate.of(name, POOLS[name], random.choice([1, 1, 2])) for name in names]
        expected.append(take_start(rates, paces, now) or -1)
        calls.append(("EVAL", SCRIPT, 0, repr(now), msgspec.msgpack.encode(rates), link.key.prefix))
    assert list(map(float, link.send(calls))) == pytest.approx(expected, rel=0, abs=1e-4)
    assert 100 < expected.count(-1) < 400


@pytest.mark.parametrize("weight", [1, 2])
@pytest.mark.parametrize("pool", POOLS.values(), ids=POOLS)
def test_tasks_that_come_back_when_told_get_nearly_all_of_a_rate_and_never_more(pool, weight):
    random, paces, rates = Random(0), defaultdict(Pace), [Rate.of("api", pool, weight)]
    due, starts = [1.0] * 8, []
    while len(starts) < 1000:
        now = due.pop(due.index(min(due)))
        if (later := take_start(rates, paces, now)) is None:
            starts.append(now)
        due.append((later or now) + random.random() * 0.002)
    too_many = starts[pool.starts // weight :]
    spans = [last - first for first, last in zip(starts, too_many, strict=False)]
    assert min(spans) >= pool.seconds - 1e-6
    assert sum(spans) / len(spans) < 1.05 * pool.seconds


def work(item):
    return item


def test_a_local_run_with_a_hook_offers_each_task_in_line_for_a_rate(tmp_path, monkeypatch):
    monkeypatch.setenv("DAGEXEC_HOME", str(tmp_path))
    flow = Workflow("calls", pools={"api": {"rate": "8/s"}}, timeout=20)
    calls = flow.add("call", work, for_each=[1, 2, 3], uses="api")
    assert flow.run(on_event=lambda _: None)[calls].value == [1, 2, 3]
