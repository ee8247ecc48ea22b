"""Random workflows, and random things for their tasks to return and to spawn."""

import json
from random import Random
from typing import NamedTuple

from msgspec.structs import asdict, replace

from dagexec.model.graph import Graph, link
from dagexec.model.policies import Retry
from dagexec.model.specs import Settings, Task, TaskSpec

RETRIES = [Retry.fixed(2, 0), Retry.fixed(3, 1), Retry.exponential(2, 2)]


class Result(NamedTuple):
    """How a task's own work went. `length` is that of its value, or None if that is no list."""

    ok: bool
    length: int | None = None
    spawned: tuple[Task, ...] = ()
    first: int = 7
    """Its value, or the first element of that, so that attempts can be told apart."""
    began: bool = True
    """False if no attempt got as far as doing any work."""
    is_barred: bool = False
    """It was lost and must not run twice, so it fails without another attempt."""
    skips: bool = False
    is_mapping: bool = False
    """Its value has the fields `list` and `number`."""
    is_approval: bool = False
    is_deadlocked: bool = False
    is_passed_over: bool = False
    is_kept: bool = False
    """It settled before the run's last retry."""

    @property
    def value(self) -> bytes:
        if self.is_approval:
            return b'{"by": "ada", "at": "", "note": null}'
        elements = range(self.first, self.first + (self.length or 0))
        value = self.first if self.length is None else list(elements)
        return json.dumps(
            {"list": value, "number": self.first} if self.is_mapping else value
        ).encode()


def graph_of(tasks: list[Task], **settings) -> Graph:
    graph, faults = link(Settings(**settings), tasks)
    assert not faults
    return graph


def sometimes(random: Random, chance: float, *choices, otherwise=None):
    return random.choice(choices) if random.random() > 1 - chance else otherwise


def random_graph(random: Random) -> Graph:
    return graph_of(
        random_shape(random, "t", 7),
        mode=random.choice(["eager", "waves"]),
        concurrency=sometimes(random, 0.4, 1, 2),
        on_failure=sometimes(random, 0.3, "fail_fast", otherwise="continue"),
        timeout=sometimes(random, 0.15, 4.0, 15.0),
        locks=sometimes(random, 0.25, ("whole",), otherwise=()),
    )


def random_chains(random: Random) -> Graph:
    """Mostly tasks in a row, in a run that lets lanes go along them by themselves."""
    tasks = random_tasks(random, "t", 2)
    for position in range(random.randint(3, 9)):
        needs = (tasks[-1].id, *filter(None, [sometimes(random, 0.15, "t0")]))
        spec = sometimes(random, 0.25, random_spec(random, fans_out=False))
        inputs = sometimes(random, 0.5, {"value": random.choice(needs)})
        tasks.append(Task(f"c{position}", spec or TaskSpec(call="jobs:work"), needs, None, inputs))
    settings = replace(random_graph(random).settings, mode="eager", locks=())
    return graph_of(tasks, **asdict(settings))


def random_layers(random: Random) -> Graph:
    """Narrow layers, which a lane may go along a batch at a time."""
    tasks, layer = [], []
    for depth in range(random.randint(3, 8)):
        before, layer = layer, [f"l{depth}-{it}" for it in range(random.randint(1, 3))]
        for name in layer:
            needs = random.sample(before, random.randint(1, len(before))) if before else []
            far = sometimes(random, 0.2, *tasks) if tasks else None
            needs += [far.id] if far and far.id not in needs else []
            spec = sometimes(random, 0.05, random_spec(random, fans_out=False))
            inputs = needs and sometimes(random, 0.6, {"one": needs[-1]}, {"all": needs})
            tasks.append(Task(name, spec or _PLAIN, tuple(needs), None, inputs or None))
    return graph_of(tasks, mode="eager")


_PLAIN = TaskSpec(call="jobs:work")


def random_shape(random: Random, prefix: str, most: int, plain: float = 0.5) -> list[Task]:
    make = sometimes(random, 1 - plain, random_pipeline, random_rollout, otherwise=random_tasks)
    return make(random, prefix, random.randint(1, most))


def random_tasks(random: Random, prefix: str, count: int, outside=()) -> list[Task]:
    """Each comes after its prerequisites."""
    tasks: list[Task] = []
    for position in range(count):
        earlier = [*outside, *(task.id for task in tasks)]
        fan_outs = [task.id for task in tasks if task.for_each is not None]
        needs = [name for name in earlier if sometimes(random, 0.35, True)]
        named = len(needs)
        items = sometimes(random, 0.25, [b"0", b"1"], [b"0", b"1", b"2"], [b"0"], [])
        if earlier:
            items = sometimes(random, 0.15, *earlier, otherwise=items)
        if fan_outs:
            items = sometimes(random, 0.35, *fan_outs, otherwise=items)
        if isinstance(items, str) and items not in needs:
            needs.append(items)
        inputs = {"value": random.choice(needs)} if needs and sometimes(random, 0.15, 1) else None
        spec = random_spec(random, fans_out=items is not None)
        spec = replace(spec, named_needs=named if 0 < named < len(needs) else None)
        if spec.when != "success":
            spec = replace(spec, undoes=sometimes(random, 0.4, (), tuple(needs[:1])))
        args = sometimes(random, 0.1, {"text": b'"a literal"'})
        tasks.append(Task(f"{prefix}{position}", spec, tuple(needs), args, inputs, items))
    return tasks


def random_pipeline(random: Random, prefix: str, count: int) -> list[Task]:
    """Paired fan-outs with a cleanup below them, which chance alone seldom gives."""
    tasks = random_tasks(random, prefix, count // 3)
    items: str | list[bytes] = [b"0", b"1"]
    for stage in range(random.randint(2, 3)):
        needs = {task.id: None for task in tasks if task.id == items or sometimes(random, 0.2, 1)}
        spec = random_spec(random, fans_out=True)
        tasks.append(Task(f"stage{stage}", spec, tuple(needs), for_each=items))
        items = tasks[-1].id
    cleanup = TaskSpec(call="jobs:work", when=random.choice(["failure", "always"]))
    return [*tasks, Task("cleanup", cleanup, (tasks[-1].id,))]


def random_rollout(random: Random, prefix: str, count: int) -> list[Task]:
    """A fan-out, its rollback, a further step of that, and an alert."""

    def spec(when: str, *, fans_out: bool = False, **options) -> TaskSpec:
        return replace(random_spec(random, fans_out=fans_out), when=when, **options)

    hosts = [str(host).encode() for host in range(max(2, count - 2))]
    rolled = sometimes(random, 0.3, "canary", otherwise=hosts)
    rolled_back = random.choice(["roll", "roll", rolled, hosts[::-1]])
    undoes = sometimes(random, 0.5, ("canary",))
    return [
        Task("canary", spec("success")),
        Task("roll", spec("success", fans_out=True), ("canary",), for_each=rolled),
        Task(
            "rollback",
            spec("incomplete", fans_out=True, named_needs=sometimes(random, 0.7, 1)),
            ("roll", "canary"),
            for_each=rolled_back,
        ),
        Task("restore", spec("success", undoes=undoes), ("rollback",)),
        Task("alert", spec("failure"), ("roll",)),
        *random_tasks(random, prefix, count // 3),
    ]


def random_spec(random: Random, *, fans_out: bool) -> TaskSpec:
    tolerances = (True, 1, 0.5) if fans_out else (True,)
    return TaskSpec(
        call="jobs:work",
        when=sometimes(random, 0.3, "always", "failure", "incomplete", otherwise="success"),
        allow_failure=sometimes(random, 0.25, *tolerances, otherwise=False),
        retry=sometimes(random, 0.3, *RETRIES),
        on_worker_lost=sometimes(random, 0.15, "fail", otherwise="rerun"),
        concurrency=sometimes(random, 0.4 * fans_out, 1, 2),
        locks=sometimes(random, 0.15, ("own",), otherwise=()),
        shared_locks=sometimes(random, 0.1, ("shared",), otherwise=()),
        queue=sometimes(random, 0.15, "other", otherwise="default"),
        priority=sometimes(random, 0.3, -1, 1, otherwise=0),
    )


def random_success(random: Random, task_id: str, ancestors: list[str]) -> Result:
    length = sometimes(random, 0.3, 0, 1, 3, None, otherwise=2)
    depth = task_id.count("/")
    count = sometimes(random, (0.15, 0.15, 0)[min(depth, 2)], 1, 2, 3, otherwise=0)
    spawned = tuple(random_tasks(random, "s", count, ancestors[:2]))
    return Result(True, length, spawned, random.randrange(100))
