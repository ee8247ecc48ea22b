"""Hints for a name that is not known: a near one, or dagexec's word for another tool's."""

from collections.abc import Collection
from heapq import nsmallest
from itertools import islice, pairwise
from unicodedata import normalize

_CONSIDERED = 2000
_COMPARED = 40

_FROM_OTHER_TOOLS = {
    "needs": "after dependencies depends depends_on deps requires upstream",
    "run": "bash bash_command cmd cmds command commands exec script shell",
    "call": "callable fn func function python_callable",
    "retry": "max_retries retries retry_policy retry_strategy",
    "attempts": "count limit max max_attempts max_retries retries",
    "args": "arguments kwargs op_kwargs with",
    "env": "environment",
    "cwd": "dir workdir working_dir working_directory",
    "for_each": "expand loop matrix parallel strategy with_items with_param with_sequence",
    "allow_failure": "continue_on_error ignore_errors",
    "concurrency": "max_active_tasks max_parallel parallelism",
    "timeout": "active_deadline_seconds execution_timeout time_limit timeout_minutes",
    "when": "trigger_rule",
    "only_if": "condition if only precondition preconditions rules run_if skip_if unless",
    "item_as": "as loop_var",
    "workflow": "dag include jobs steps sub_dag sub_workflow tasks template template_ref",
    "poll": "poke_interval repeat_policy sensor until wait_for wait_until",
    "approval": "approve manual suspend",
    "delay": "countdown eta pause sleep start_after start_in wait",
    "serial": "batch batch_size",
    "schedule": "cron schedule_interval timetable",
    "on": "exit_codes retry_on true",
    "on_failure": "fail_fast",
    "uses": "pool",
    "queue": "runs_on",
    "tasks": "jobs stages steps",
    "params": "arguments inputs parameters variables vars",
    "defaults": "default_args",
    "choices": "allowed_values enum options values",
    "default": "default_value value",
    "description": "desc doc help title",
}
_NOTES = {
    "delay": ", on the task that is to start later",
    "retry": ", which counts the first attempt too",
    "attempts": ", which counts the first too",
    "timeout": ", with a duration such as 5m",
    "when": ": success, no_failure, always, failure or incomplete",
    "only_if": ", with an expression such as 'params.env == \"prod\"'",
    "for_each": ", with a list, a task that returns one, or {os: [a, b], python: [c, d]}",
    "on_failure": ": continue or fail_fast",
}
_NOT_OURS = {
    "desc description doc version": "leave it out, or make it a # comment",
    "required optional": "a param is required if it has no default, so leave this out",
    "id name": "a task is named by its key under 'tasks'",
    "on triggers": "write 'schedule' for times; for events, have CI run `dagexec start`",
}


def did_you_mean(wrong: object, known: Collection[str]) -> str:
    """Return `; did you mean 'x'?`, or nothing when no known name is close."""
    from difflib import get_close_matches

    text = str(wrong)[:300]
    words = text.replace(",", " ").split()
    if len(words) > 1 and all(word in known for word in words):
        return f"; did you mean the list [{', '.join(words)}]?"
    for form in ("NFC", "NFD"):
        if (twin := normalize(form, text)) != text and twin in known:
            return f"; did you mean {twin!r}, whose accents are encoded another way?"
    candidates = _candidates(text, known)
    close = [name for name in candidates if name.casefold() == text.casefold()]
    close = close or get_close_matches(text, candidates, n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def key_hint(key: str, known: Collection[str]) -> str:
    """Return a hint for an unknown key, which may be a typo or a habit from another tool."""
    word = _letters(key)
    for ours in known:
        if word in map(_letters, [ours, *_FROM_OTHER_TOOLS.get(ours, "").split()]):
            return f"; write {ours!r}{_NOTES.get(ours, '') if word != _letters(ours) else ''}"
    advice = next((it for words, it in _NOT_OURS.items() if word in words.split()), None)
    return f"; {advice}" if advice else did_you_mean(key, known)


def _letters(key: str) -> str:
    """Normalize a key, so that `depends_on`, `depends-on` and `dependsOn` are equal."""
    return key.replace("_", "").replace("-", "").lower()


def _candidates(text: str, known: Collection[str]) -> Collection[str]:
    """Pick a few likely names, since difflib takes milliseconds for each long one."""
    size = max(2, len(text) // 16)
    for start in range(0, len(text), size):  # A typo leaves most pieces of the name intact.
        if len(known) > _CONSIDERED:
            piece = text[start : start + size]
            known = [name for name in known if piece in name] or known
    pairs, few = set(pairwise(text)), islice(known, _CONSIDERED)
    return nsmallest(_COMPARED, few, key=lambda name: len(pairs ^ set(pairwise(name))))
