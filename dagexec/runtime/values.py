"""Values on their way between tasks: to JSON and back, guided by annotations."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from types import GenericAlias, NoneType, UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    TypeVar,
    Union,
    get_args,
    get_origin,
    is_typeddict,
)

import msgspec

from dagexec.model import containers, limits, trees
from dagexec.model.refs import NESTED, Fetch, Held, Ref, map_parts, parts_of, with_lists
from dagexec.model.specs import Handle

if TYPE_CHECKING:
    from pydantic import TypeAdapter

T = TypeVar("T")

COLLECTIONS = (list, tuple, set, frozenset, Sequence)
DEEPEST_TYPE = 8
"""How far into an annotation to look, since an alias may contain itself."""
_ANYTHING = (Any, object)
_SCALARS = (str, int, bool, NoneType, Handle)
"""Exactly these: a member of an `IntEnum`, say, would come back as a bare number."""
_NOT_NUMBERS = ("nan", "inf", "-inf")
_NOT_FROM_JSON = ("needs_python_object", "is_instance_of")
_to_json = msgspec.json.Encoder(enc_hook=str).encode


def encode(value: Any, annotation: Any = Any) -> bytes | None:
    """Return a value as JSON, or raise ValueError if it would not come back the same."""
    if value is None:
        return None
    try:
        return _plain_json(value, annotation) or _annotated_json(value, annotation)
    except RecursionError:
        raise ValueError("it is nested too deeply, or contains itself") from None
    except (TypeError, OverflowError, UnicodeError) as error:
        raise ValueError(str(error)) from None


def encode_plain(value: Any) -> bytes | None:
    """Return the JSON of a value that needs no annotation, and None for any other."""
    try:
        return _to_json(value) if type(value) in _SCALARS or not _not_plain(value) else None
    except RecursionError:
        return None
    except (TypeError, OverflowError, UnicodeError) as error:
        raise ValueError(str(error)) from None


def check_size(size: int) -> None:
    """Raise ValueError if an argument or a param would be too large."""
    if size > limits.VALUE_BYTES:
        raise ValueError(
            f"it is over the limit of {limits.VALUE_BYTES >> 20} MiB; return it from a task, "
            "and pass it with inputs"
        )


def has_json_form(annotation: Any) -> bool:
    """Return whether pydantic can write every value of a type."""
    try:
        return _has_json_form(annotation)
    except Exception:  # It cannot be hashed, or pydantic has no schema for it.
        return False


def is_plain(annotation: Any) -> bool:
    """Return whether a type's values are all JSON as they are."""
    return _plain_decoder(annotation) is not None


def as_type(value: Any, annotation: Any) -> Any:
    """Return an object that is of a type already, or raise ValueError. In doubt, it is."""
    from pydantic import PydanticUserError
    from pydantic_core import SchemaError

    try:
        return _adapter(annotation).validate_python(value, strict=True)
    except (PydanticUserError, SchemaError):  # As for a protocol.
        return value
    except Exception as error:  # A validator that expects JSON may raise anything.
        raise ValueError(f"it is not a {type_name(annotation)}") from error


def decode(data: bytes, annotation: Any = Any) -> Any:
    """Return JSON as the annotated type, or raise ValueError."""
    if annotation is Any or annotation is object:
        return msgspec.json.decode(data)
    if decoder := _plain_decoder(annotation):
        try:
            return decoder(data)
        except msgspec.ValidationError as error:
            raise ValueError(f"it does not fit {type_name(annotation)}: {error}") from None
    return _validated(lambda adapter: adapter.validate_json(data, strict=True), annotation)


def decode_as_typed(data: bytes, annotation: Any) -> Any:
    """`decode` for a literal from a file, where `1.10` or `true` may be meant as text."""
    try:
        return decode(data, annotation)
    except ValueError as first:
        as_text = _texts(json.loads(data, parse_int=str, parse_float=str))
        try:
            return _validated(lambda adapter: adapter.validate_python(as_text), annotation)
        except ValueError:
            raise first from None


def convert_param(value: Any, annotation: Any) -> Any:
    """Return a param as the annotated type. Text may spell a number, a date or JSON."""
    if annotation in _ANYTHING or type(value) is annotation:
        return value
    if decoder := _plain_decoder(annotation):
        is_spelled = type(value) is str and annotation in (int, float, bool)
        with suppress(ValueError, NameError):
            return decoder(value) if is_spelled else msgspec.convert(value, annotation)
    try:
        return _validated(lambda adapter: adapter.validate_python(value), annotation)
    except ValueError as first:
        try:
            text = value if isinstance(value, str) else json.dumps(value)
            return decode_as_typed(text.encode(), annotation)
        except (ValueError, TypeError):
            raise first from None


def as_object(loaded: bytes | Held) -> Any:
    """Return an object as it is, and bytes as plain JSON data."""
    return loaded.value if isinstance(loaded, Held) else decode(trees.json_form(loaded))


def load(ref: Ref, fetch: Fetch, read: Callable[[bytes], Any] = as_object) -> bytes | Held:
    """Follow a `Ref` to bytes or to an object. A list of both needs `read` for the bytes."""
    if type(ref) is bytes or type(ref) is Held:
        return ref
    if json := trees.plain_json(ref):
        return json
    ref = with_lists(ref, fetch)
    wanted = list(dict.fromkeys(_stored_in(ref)))
    return _assemble(ref, dict(zip(wanted, fetch(wanted), strict=True)) if wanted else {}, read)


def with_stored(ref: Ref, fetch: Fetch) -> Ref:
    """Return a `Ref` with the bytes in place of each key, all read in one go."""
    ref = with_lists(ref, fetch)
    if not (wanted := list(dict.fromkeys(_stored_in(ref)))):
        return ref
    stored = dict(zip(wanted, fetch(wanted), strict=True))

    def replaced(each: Ref) -> Ref:
        if type(each) in NESTED:
            return map_parts(replaced, each)
        return stored[each] if type(each) is str else each

    return replaced(ref)


def alternatives(annotation: Any) -> tuple[Any, ...]:
    """The members of a union, or the one type of anything else."""
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return tuple(each for member in get_args(annotation) for each in alternatives(member))
    if hasattr(annotation, "__value__"):  # A `type` statement's alias.
        return alternatives(annotation.__value__)
    return (NoneType if annotation is None else annotation,)


def admits_none(annotation: Any) -> bool:
    return any(
        each in (NoneType, *_ANYTHING) or isinstance(each, TypeVar) or None in get_args(each)
        for each in alternatives(annotation)
    )


def type_of(value: Any) -> Any:
    """The annotation that a value would have, for one whose reader gives none."""
    kind: Any = type(value)
    if kind not in (list, tuple, set, frozenset, dict) or not value:
        return kind
    if kind is tuple:
        return kind[tuple(map(type_of, value))]
    parts = (value, value.values()) if kind is dict else (value,)
    return kind[tuple(Union[*dict.fromkeys(map(type_of, part))] for part in parts)]


def element_type(collection: Any) -> Any:
    arguments = [each for each in get_args(collection) if each is not ...]
    return arguments[0] if get_origin(collection) in COLLECTIONS and len(arguments) == 1 else Any


def type_name(annotation: Any) -> str:
    return annotation.__name__ if isinstance(annotation, type) else str(annotation)


def _plain_json(value: Any, annotation: Any) -> bytes | None:
    """The JSON of a value that needs no annotation to come back whole."""
    obstacle = None if type(value) in _SCALARS else _not_plain(value)
    if obstacle is None:
        return _to_json(value)
    if obstacle in _NOT_NUMBERS:
        raise ValueError(f"{obstacle} is not JSON; use None or text for it")
    if annotation in _ANYTHING:
        raise ValueError(f"{obstacle} is not JSON; annotate its type, so that it can be converted")
    return None


def _not_plain(value: Any) -> str | None:
    kind = type(value)
    if kind is float:
        return None if math.isfinite(value) else str(value)
    if kind is dict:
        if keys := set(map(type, value)) - {str, Handle}:
            return f"a key of type {keys.pop().__name__}"
        value = value.values()
    elif kind is not list:
        return None if kind in _SCALARS else f"a {kind.__name__}"
    if set(map(type, value)).issubset(_SCALARS):
        return None
    return next(filter(None, map(_not_plain, value)), None)


def _annotated_json(value: Any, annotation: Any) -> bytes:
    def there_and_back(adapter: "TypeAdapter[Any]") -> tuple[bytes, Any]:
        data = adapter.dump_json(value, by_alias=True, round_trip=True, warnings=False)
        return data, adapter.validate_json(data, strict=True)

    data, returned = _validated(there_and_back, annotation)
    if returned != value:
        raise ValueError(
            f"as {type_name(annotation)}, {_not_plain(value)} in it would come back changed"
        )
    return data


def _validated(use: Callable[["TypeAdapter[Any]"], T], annotation: Any) -> T:
    from pydantic import PydanticUserError, ValidationError
    from pydantic_core import SchemaError

    try:
        return use(_adapter(annotation))
    except ValidationError as error:
        detail = error.errors(include_url=False)[0]
        place = "".join(f"[{key!r}]" for key in detail["loc"])
        found = f"{detail['input']!r:.80}" + (f" at {place}" if place else "")
        why = "only a task can return one" if detail["type"] in _NOT_FROM_JSON else detail["msg"]
        raise ValueError(f"{found} does not fit {type_name(annotation)}: {why}") from None
    except SchemaError:  # As for a protocol.
        raise ValueError(f"{type_name(annotation)} has no JSON form") from None
    except PydanticUserError as error:
        if error.code == "class-not-fully-defined":
            raise ValueError(
                f"the annotations of {type_name(annotation)} name a type that is not imported when"
                " it runs; import that outside `if TYPE_CHECKING`"
            ) from None
        advice = f". {error.message}" if error.code == "typed-dict-version" else ""
        raise ValueError(f"{type_name(annotation)} has no JSON form{advice}") from None


@lru_cache(maxsize=1024)
def _plain_decoder(annotation: Any) -> Callable[[bytes | str], Any] | None:
    """For JSON's own types, which spares a process the import of pydantic."""
    typed_dicts: set[type] = set()
    try:
        if not _is_plain(annotation, typed_dicts):
            return None
        typed = msgspec.json.Decoder(annotation).decode
    except NameError:  # A `TypedDict` names what only type checkers import.
        return msgspec.json.decode
    except TypeError:  # msgspec takes no union of two kinds of list, for one.
        return None

    def with_undeclared_keys(data: bytes | str) -> Any:
        typed(data)
        return msgspec.json.decode(data)

    return with_undeclared_keys if typed_dicts else typed


def _is_plain(annotation: Any, typed_dicts: set[type]) -> bool:
    origin, parts = get_origin(annotation), get_args(annotation)
    has_text_keys = origin in (dict, Mapping) and parts[:1] == (str,)
    if is_typeddict(annotation):
        fields = {} if annotation in typed_dicts else containers.field_types(annotation)
        parts = tuple(fields.values())
        typed_dicts.add(annotation)
    elif not has_text_keys and origin not in (list, Sequence, Union, UnionType):
        return annotation in (str, int, bool, float, list, dict, NoneType, Any)
    return all(_is_plain(part, typed_dicts) for part in parts)


@lru_cache(maxsize=1024)
def _has_json_form(annotation: Any) -> bool:
    return bool(_plain_decoder(annotation) or _adapter(annotation, admits_any_class=False))


@lru_cache(maxsize=1024)
def _adapter(annotation: Any, admits_any_class: bool = True) -> "TypeAdapter[Any]":
    from pydantic import ConfigDict, TypeAdapter
    from typing_extensions import TypeAliasType

    if get_origin(annotation) is Iterable:  # Pydantic would give one that can be read only once.
        annotation = GenericAlias(list, get_args(annotation) or Any)
    # No JSON fits a class that pydantic does not know, but `[]` fits a list of them.
    config = ConfigDict(
        ser_json_bytes="base64", val_json_bytes="base64", arbitrary_types_allowed=admits_any_class
    )
    # A dataclass or model refuses a config when bare, and accepts one as a type alias's value.
    alias: Any = TypeAliasType("Value", annotation)
    return TypeAdapter(alias, config=config)


def _texts(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _texts(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_texts(each) for each in value]
    return json.dumps(value) if isinstance(value, bool) else value


def _stored_in(ref: Ref) -> Iterator[str]:
    if type(ref) is str:
        yield ref
    elif type(ref) in NESTED:
        for each in parts_of(ref):
            if type(each) in (str, list, dict):
                yield from _stored_in(each)


def _assemble(ref: Ref, stored: dict[str, bytes], read: Callable[[bytes], Any]) -> bytes | Held:
    if type(ref) not in NESTED:
        return b"null" if ref is None else stored[ref] if type(ref) is str else ref
    parts: list[Any] = [_assemble(each, stored, read) for each in parts_of(ref)]
    if Held in map(type, parts):
        objects = [part.value if type(part) is Held else read(part) for part in parts]
        whole = dict(zip(ref, objects, strict=True)) if type(ref) is dict else objects
        return Held(whole, any(type(part) is Held and part.has_data for part in parts))
    return trees.join(parts, list(ref) if type(ref) is dict else None)
