"""Commands that hold work back: `pause`, `resume` and `drain`."""

from shlex import quote
from typing import Annotated

from typer import Argument, Option

from dagexec.cli import options
from dagexec.cli.options import Broker, Json
from dagexec.cli.output import local_time, print_json, say
from dagexec.errors import UsageError
from dagexec.model.schedules import describe_paused
from dagexec.model.wording import plural

Queue = Annotated[str | None, Option("-Q", "--queue", metavar="QUEUE", help="The queue.")]
Workflow = Annotated[
    str | None,
    Option("--workflow", metavar="NAME", callback=options.run_id, help="A registered workflow."),
]


def pause(
    queue: Queue = None, workflow: Workflow = None, broker: Broker = None, as_json: Json = False
) -> None:
    """Start no more tasks of a queue, or runs of a workflow. Those that are running go on."""
    if workflow is not None and queue is None:
        info = options.service().workflows.pause(workflow)
        say(describe_paused(workflow))
        if as_json:
            print_json(info)
        return
    if queue is None or workflow is not None:
        raise UsageError("say what to pause: --queue QUEUE or --workflow NAME")
    state = options.service().pause_queue(queue)
    if state.has_changed:
        say(f"paused queue {queue!r}; undo it with: dagexec resume --queue {quote(queue)}")
    elif state.paused_at:
        say(f"{state.paused_by} paused queue {queue!r} already, at {local_time(state.paused_at)}")
    if not state.workers:
        say(
            f"note: no worker serves queue {queue!r}; `dagexec workers` lists those that are served"
        )
    if as_json:
        print_json(state)


def resume(
    queue: Queue = None, workflow: Workflow = None, broker: Broker = None, as_json: Json = False
) -> None:
    """Undo `pause`."""
    if workflow is not None and queue is None:
        info = options.service().workflows.resume(workflow)
        say(f"resumed workflow {workflow!r}")
        if as_json:
            print_json(info)
        return
    if queue is None or workflow is not None:
        raise UsageError("say what to resume: --queue QUEUE or --workflow NAME")
    state = options.service().resume_queue(queue)
    say(f"resumed queue {queue!r}" if state.has_changed else f"queue {queue!r} was not paused")
    if not state.workers:
        say(f"note: no worker serves queue {queue!r}")
    if as_json:
        print_json(state)


def drain(
    worker: Annotated[
        str, Argument(metavar="WORKER", help="As `workers` names it, or a host for all of its own.")
    ],
    wait: Annotated[bool, Option("--wait", help="Return when it has stopped.")] = False,
    broker: Broker = None,
    as_json: Json = False,
) -> None:
    """Have a worker finish its running tasks and exit, as SIGTERM does."""
    from dagexec.service.incidents import wait_until_gone

    service = options.service()
    workers = service.drain(worker)
    for each in workers:
        say(f"draining worker {each.name}, which has {plural(each.busy, 'busy slot')}")
    if wait:
        wait_until_gone(service, workers)
        say(f"{plural(len(workers), 'worker')} stopped")
    if as_json:
        print_json({"workers": workers})
