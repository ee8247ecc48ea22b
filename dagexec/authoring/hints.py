"""Values written as another tool would take them, and what to write instead.

`model/suggest.py` does the same for keys.
"""

import re

from dagexec.model.templates import task_of

_FOREIGN_NAMES = {
    r"(?:github\.event\.inputs|(?:inputs|workflow)\.parameters|inputs|params|vars)\.([\w-]+)": (
        r"{params.\1}"
    ),
    r"(?:matrix|item)\.([\w.-]+)": r"{item.\1}",
    r"item": "{item}",
    r"(?:needs|steps|tasks)\.([\w-]+)\.(?:value|outputs)(?:\.result|\.parameters)?([\w.-]*)": (
        r"{tasks.\1.value\2}"
    ),
}
_EXPRESSION = re.compile(
    r"(\$?)\{\{\s*+([^{}]{1,200}?)\s*\}\}"
    r"|(?<![$\\])\{ ?((?:matrix|inputs|tasks|item|params)\.[\w.-]+) ?\}"
)
_VARIABLE = re.compile(r"\$\{?([A-Z_][A-Z0-9_]+)\b")
_WHEN = {
    "success": "on_success all_success success()",
    "always": "all_done always()",
    "failure": "on_failure one_failed failure()",
    "no_failure": "none_failed",
}


def about_expression(text: str, *, in_command: bool = False) -> str | None:
    """Describe the first `${{ }}` or its kin in a text. Braces for other programs are let be."""
    for found in _EXPRESSION.finditer(text) if "{" in text else ():
        inside = found[2] or found[3]
        if found[0] == f"{{{inside}}}" and (
            inside.startswith(("item", "params")) or (task_of(inside) and not in_command)
        ):
            continue
        advice = _instead_of(inside, in_command)
        if advice or found[1]:
            return f"{found[0]} is not filled in; {advice or 'pass the value as a param'}"
    return None


def _instead_of(name: str, in_command: bool) -> str | None:
    for theirs, ours in _FOREIGN_NAMES.items():
        if found := re.fullmatch(theirs, name):
            placeholder = found.expand(ours)
            through_env = f'set env: {{NAME: "{placeholder}"}} and write $NAME'
            return through_env if in_command else f"write {placeholder}"
    if name.startswith(("needs.", "steps.", "tasks.")):
        return "pass a task's value with 'inputs'"
    if name.startswith("secrets."):
        return "set the variable on the worker, and list it under 'secrets'"
    return None


def about_variable(text: str, *, is_folder: bool = False) -> str | None:
    """Describe a `$NAME` in `env` or `cwd`, where no shell expands it."""
    if not (found := _VARIABLE.search(text)):
        return None
    if found[1].startswith(("DAGEXEC_PARAM_", "DAGEXEC_ITEM")):
        advice = "write {params.NAME} or {item}"
    elif is_folder:
        advice = "write ~" if found[1] == "HOME" else "use cd in the command"
    else:
        advice = f'set it in the command, as in: export NAME="${found[1]}..."'
    return f"${found[1]:.80} is not expanded here; {advice}"


def about_pool(name: str) -> str:
    """Return a hint for a `uses` that names no pool."""
    if name.startswith(("./", "../")) or name.endswith((".yaml", ".yml", ".json")):
        return f"; to run another workflow, write 'workflow: {name}'"
    if re.fullmatch(r"[\w.-]+/[\w./-]+@[\w.-]+", name):
        return "; dagexec runs no GitHub actions, so write what it does as a command under 'run'"
    return ""


def about_when(written: object) -> str:
    """Return a hint for a value that `when` does not take."""
    text = str(written)
    if ours := [it for it, theirs in _WHEN.items() if text in theirs.split()]:
        return f"; write {ours[0]!r}"
    if text == "manual":
        return "; to wait for a person, have it need a task with 'approval'"
    if not text.isidentifier() or text.lower() in ("true", "false"):
        return "; for a condition, write only_if: 'params.env == \"prod\"'"
    return ""
