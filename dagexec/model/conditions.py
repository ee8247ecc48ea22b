"""`only_if`: a CEL expression over `params`, `item` and `tasks`.

It is evaluated in the coordinator, so its cost is bounded before it starts.
"""

from collections.abc import Callable, Mapping
from datetime import date
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from dagexec.model import limits

if TYPE_CHECKING:
    from dagexec.model.cel.cost import Size
    from dagexec.model.cel.program import Program
    from dagexec.model.cel.values import Reference


class Condition:
    """A parsed expression, and what it reads."""

    def __init__(self, program: "Program") -> None:
        self._program = program
        paths = [it.path for it in program.variables if it.use != "literal"]
        self.params = frozenset(str(path[1]) for path in paths if path[0] == "params")
        self.uses_item = any(path[0] == "item" for path in paths)
        self.tasks: dict[str, set[str]] = {}
        """For each task that it names, whether it reads `value`, `status` or both."""
        for path in paths:
            if path[0] == "tasks":
                self.tasks.setdefault(str(path[1]), set()).add(str(path[2]))
        self.compared_params = [
            (str(it.path[1]), literal)
            for it, literal in program.literals
            if it.path[0] == "params" and len(it.path) == 2
        ]
        """Each param that it compares with a literal, and that literal."""
        self.uncompared_params = {
            str(it.path[1])
            for it in program.variables
            if it.path[0] == "params"
            and it.use != "null"
            and (len(it.path) > 2 or it not in program.compared)
        }
        """Those that it uses in any other way."""

    def bind(self, params: Mapping[str, Any], tasks: Mapping[str, Any]) -> Callable[[Any], bool]:
        """Return a function that says whether it holds for an item. All calls share one budget.

        `params` are as functions see them, and `tasks` is `{id: {"value": ..., "status": ...}}`.
        The function raises ValueError if the expression errs, is not boolean or is too costly.
        """
        return _Evaluator(self._program, params, tasks)


@lru_cache(maxsize=1024)
def parse(text: str) -> Condition:
    """Return the condition that a text spells, or raise ValueError."""
    from dagexec.model.cel.program import Program

    if len(text) > limits.CONDITION_LENGTH:
        raise ValueError(f"is longer than {limits.CONDITION_LENGTH:,} characters")
    return Condition(Program(text))


class _Evaluator:
    """Evaluates one expression for item after item. What does not change is read once."""

    def __init__(
        self, program: "Program", params: Mapping[str, Any], tasks: Mapping[str, Any]
    ) -> None:
        from dagexec.model.cel.cost import SCALAR
        from dagexec.model.cel.program import run
        from dagexec.model.cel.values import to_compare

        self._program, self._run, self._to_compare = program, run, to_compare
        self._data: dict[str, Any] = {}
        self._sizes: dict[str, Size] = dict.fromkeys(program.variables.values(), SCALAR)
        self._unreadable: dict[str, str] = {}
        self._budget = limits.FAN_OUT_CONDITION_STEPS
        self._answer: bool | None = None
        self._of_item = []
        dates = set()
        for reference, name in program.variables.items():
            root = reference.path[0]
            if reference.use != "literal" and root == "item":
                self._of_item.append((reference, name))
                continue
            self._read(reference, name, params if root == "params" else tasks)
            is_param = reference.use == "value" and root == "params"
            if is_param and isinstance(params.get(str(reference.path[1])), date):
                dates.add(name)
        self._compiled = program.compiled(frozenset(dates))

    def __call__(self, item: Any) -> bool:
        if self._answer is not None:
            return self._answer
        if self._budget < 0:
            raise ValueError(
                f"it is too costly: the items together take over {limits.FAN_OUT_CONDITION_STEPS:,}"
                " steps; have a task return only the items to run"
            )
        for reference, name in self._of_item:
            self._read(reference, name, item)
        steps = self._program.steps(tuple(self._sizes.values()))
        self._budget -= max(0, min(steps, limits.CONDITION_STEPS) - limits.FREE_CONDITION_STEPS)
        if steps > limits.CONDITION_STEPS:
            raise ValueError(
                f"it is too costly: it may take over {limits.CONDITION_STEPS:,} steps; "
                "have a task work out the answer"
            )
        answer = self._run(self._compiled, self._comparable(), self._unreadable)
        self._answer = None if self._of_item else answer
        return answer

    def _comparable(self) -> dict[str, Any]:
        """Return the data, with text read as the number or boolean that it is compared with."""
        data, names = dict(self._data), self._program.variables
        for reference, others in self._program.compared.items():
            if (name := names[reference]) not in data:
                continue
            if type(data[name]) is str:  # Of two paths, it is the text that gives way.
                others = [self._data.get(names[it]) if it in names else it for it in others]
            try:
                data[name] = self._to_compare(data[name], others)
            except ValueError as error:
                del data[name]
                self._unreadable[name] = f"{reference} {error}"
        return data

    def _read(self, reference: "Reference", name: str, root: Any) -> None:
        try:
            self._data[name], self._sizes[name] = reference.read(root)
        except Exception as error:  # In process, a value may be any object.
            self._data.pop(name, None)
            self._unreadable[name] = str(error)
