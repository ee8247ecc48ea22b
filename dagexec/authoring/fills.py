"""Finding where a task has placeholders, so that no other text is ever searched for them."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from dagexec.model.refs import Held, Ref
from dagexec.model.specs import Fills, Task, TaskSpec
from dagexec.model.templates import PLACEHOLDER, implied_input, is_item, keys_in, task_of, texts_in

_CONTAINERS = frozenset({dict, list, tuple})
_MAY_HOLD_TEXT = _CONTAINERS | {str}
_WORTH_REMEMBERING = 100


class TemplateFinder:
    """Tells which `args` have placeholders. A large object that many tasks take is read once."""

    def __init__(self) -> None:
        self._plain: dict[int, object] = {}

    def is_template(self, value: Any) -> bool:
        """Return whether an object is, or holds, text with a placeholder."""
        if type(value) is str:
            return "{" in value and PLACEHOLDER.search(value) is not None
        if type(value) not in _CONTAINERS or id(value) in self._plain:
            return False
        left, seen, size = [value], {id(value)}, 0
        while left:
            container = left.pop()
            parts = [*container, *container.values()] if type(container) is dict else container
            size += len(parts)
            for part in () if _MAY_HOLD_TEXT.isdisjoint(map(type, parts)) else parts:
                if type(part) is str and "{" in part and PLACEHOLDER.search(part):
                    return True
                if type(part) in _CONTAINERS and id(part) not in seen:
                    seen.add(id(part))
                    left.append(part)
        if size > _WORTH_REMEMBERING:
            self._plain[id(value)] = value
        return False

    def take(self, args: dict[str, Ref]) -> Fills | None:
        """Turn the literals that have placeholders into JSON, and name them. Raises ValueError."""
        names = []
        for name, literal in args.items():
            if type(literal) is Held and self.is_template(literal.value):
                args[name] = _as_json(name, literal.value)
            if type(args[name]) is bytes and any(map(PLACEHOLDER.search, texts_in(args[name]))):
                names.append(name)
        if not names:
            return None
        keys = (key for name in names for text in texts_in(args[name]) for key in keys_in(text))
        return Fills(tuple(names), item=any(map(is_item, keys)))


def with_environment(fills: Fills | None, spec: TaskSpec) -> Fills | None:
    """Add the placeholders of `env` and `cwd` to those of `args`."""
    texts = [text for _, text in environment_texts(spec) if PLACEHOLDER.search(text)]
    if not texts:
        return fills
    fills = fills or Fills()
    has_item = any(is_item(key) for text in texts for key in keys_in(text))
    return Fills(fills.args, True, fills.item or has_item, fills.for_each)


def implied_inputs(task: Task, fills: Fills | None, options: Mapping[str, Any]) -> dict[str, str]:
    """Return an input for each task whose value a task's own `args`, `env` or `cwd` name."""
    env, args = options.get("env"), task.args or {}
    texts = [*(env.values() if isinstance(env, Mapping) else ()), options.get("cwd")]
    texts += (text for name in (fills.args if fills else ()) for text in texts_in(args[name]))
    named = (task_of(key) for text in texts if isinstance(text, str) for key in keys_in(text))
    return {implied_input(it): it for it in named if it}


def environment_texts(spec: TaskSpec) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield each text of `env` and `cwd`, with the keys that lead to it."""
    for name, text in spec.env.items():
        yield ("env", name), text
    if spec.cwd:
        yield ("cwd",), spec.cwd


def _as_json(name: str, value: Mapping[str, Any] | list[Any] | str) -> bytes:
    try:
        return msgspec.json.encode(value)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise ValueError(f"{name!r} has a placeholder, so it must be JSON data: {error}") from None
