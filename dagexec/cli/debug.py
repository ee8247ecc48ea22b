"""`debug`: running one task of a recorded run in this process."""

from typing import Annotated

from typer import Argument, Context, Exit, Option

from dagexec.cli import options
from dagexec.cli.options import Broker, Folder, RunId
from dagexec.cli.output import say, show
from dagexec.model.durations import format_duration
from dagexec.model.wording import plural, some


def debug(
    click_context: Context,
    run: RunId,
    task: Annotated[str, Argument(metavar="TASK", help="A task, or an item such as 'load[3]'.")],
    use_pdb: Annotated[
        bool, Option("--pdb", help="If it raises, open the debugger there.")
    ] = False,
    folder: Folder = None,
    broker: Broker = None,
) -> None:
    """Run one task here, with this code and the recorded inputs. Nothing is recorded."""
    from dagexec.model.specs import takes_locks
    from dagexec.service.code import folder_of
    from dagexec.service.debugging import Rerun

    service = options.run_service()
    run = service.get(run).id
    rerun = Rerun(service.store, run, task)
    spec, folder = rerun.task.spec, folder or folder_of(service, run)
    say(f"running {task} of run {run} in {folder}; nothing is recorded")
    if takes_locks(spec) or takes_locks(rerun.run_context.settings):
        say("warning: it runs without its locks and pools")
    if use_pdb and spec.run:
        say("warning: --pdb has no effect on a command")
    click_context.call_on_close(rerun.close)
    outcome = rerun.run_in(folder)
    took = format_duration(outcome.finished - outcome.started)
    if error := outcome.error:
        say(f"{error.traceback or ''}{task} failed after {took}: {error}")
        if use_pdb and rerun.raised:
            import pdb

            pdb.post_mortem(rerun.raised.__traceback__)
        raise Exit(130 if isinstance(rerun.raised, KeyboardInterrupt) else 1)
    if outcome.ending in ("skipped", "later"):
        how = "skipped itself" if outcome.ending == "skipped" else "was not ready"
        say(f"{task} {how} after {took}" + (f": {outcome.note}" if outcome.note else ""))
        return
    if spawned := [each.id for each in outcome.spawned or ()]:
        say(f"it would spawn {plural(len(spawned), 'task')}: {some(spawned)}")
    say(f"{task} succeeded in {took}")
    if outcome.value is not None:
        show(rerun.describe(outcome.value))
