"""The table of commands. `--help` shows its groups, and only a command that is used is imported."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

from typer import Typer
from typer.core import TyperGroup
from typer.main import get_command

GROUPS = {
    "Write a workflow": ["checks.check", "checks.plan", "checks.schema"],
    "Run it": ["runs.run", "runs.submit", "runs.wait"],
    "Look into a run": [
        "history.status",
        "history.logs",
        "history.get",
        "history.why",
        "fleet.locks",
        "debug.debug",
    ],
    "Act on a run": [
        "actions.retry",
        "actions.cancel",
        "actions.delete",
        "approvals.approve",
        "approvals.reject",
    ],
    "Run by name or on a schedule": [
        "registry.register",
        "registry.unregister",
        "registry.workflows",
        "registry.start",
        "registry.backfill",
    ],
    "Start a fleet": ["setup.dev", "fleet.worker", "fleet.coordinator", "server.server"],
    "Operate a fleet": [
        "fleet.workers",
        "incidents.pause",
        "incidents.resume",
        "incidents.drain",
        "setup.doctor",
        "drill.drill",
    ],
}
"""Each command is a function of this package, given as `module.function`."""


class _LazyCommands(Mapping[str, Any]):
    """Typer's commands by name, each made when it is looked up."""

    def __init__(self, paths: list[str]) -> None:
        self._modules = {name: module for module, name in (it.split(".") for it in paths)}

    def __getitem__(self, name: str) -> Any:
        app = Typer(add_completion=False, rich_markup_mode=None)
        app.command()(getattr(import_module(f"dagexec.cli.{self._modules[name]}"), name))
        return get_command(app)

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __len__(self) -> int:
        return len(self._modules)


class CommandGroup(TyperGroup):
    """The subcommands of `dagexec`."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        paths = [path for group in GROUPS.values() for path in group]
        self.commands = _LazyCommands(paths)  # type: ignore[assignment]

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """List the commands under their groups' headings, in one column."""
        width = max(map(len, self.commands))
        for heading, paths in GROUPS.items():
            rows = [
                (name.ljust(width), command.get_short_help_str(limit=200))
                for name, command in _LazyCommands(paths).items()
            ]
            with formatter.section(heading):
                formatter.write_dl(rows)
