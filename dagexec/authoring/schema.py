"""Checking what users write against the keys that `model/specs.py` declares, and its JSON Schema.

This only checks and converts. Every key may be left out or null; `options.py` says what that means.
"""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, create_model

from dagexec.authoring import hints, kinds, notify, policies, schedules
from dagexec.authoring.conflicts import BODIES
from dagexec.authoring.kinds import Model
from dagexec.errors import Fault
from dagexec.model import limits
from dagexec.model.keys import KeyField, key_fields
from dagexec.model.specs import Settings, Task, TaskSpec
from dagexec.model.suggest import key_hint

_WORDING = {
    "dict_type": "must be a mapping of names to values",
    "model_type": "must be a mapping of names to values",
    "string_type": "must be text; quote it if it starts with '{' or '[', or contains ': '",
    "tuple_type": "must be a list",
    "int_parsing": "must be a whole number",
    "int_type": "must be a whole number",
    "missing": "is required",
}
_POLICIES: dict[str, type[Model]] = {
    "retry": policies.RetryModel,
    "poll": policies.PollModel,
    "cache": policies.CacheModel,
}

KINDS = vars(kinds) | vars(policies) | vars(schedules) | vars(notify)
"""What the name in a `Key` refers to."""
WORKFLOW_KEYS = key_fields(Settings)
TASK_KEYS = key_fields(TaskSpec) | key_fields(Task)
DEFAULTS_KEYS = {name: it for name, it in key_fields(TaskSpec).items() if it.key.in_defaults}
BODY_KEYS = frozenset({*BODIES, *key_fields(Task)})
"""The keys that differ from task to task. The others are options, which many tasks share."""


class KeyValidator:
    """Checks mappings of some keys. A key's check is built when first used, as that is slow."""

    def __init__(self, declared: Mapping[str, KeyField]) -> None:
        self.declared = declared
        self._adapters: dict[str, TypeAdapter[Any]] = {}

    def validate(
        self, given: Mapping[str, Any], path: tuple[str, ...], faults: list[Fault]
    ) -> dict[str, Any]:
        """Return the given keys that are valid, converted. Add a fault for each of the others."""
        checked, errors = {}, {}
        unknown = [name for name in given if name not in self.declared]
        for name, value in given.items():
            if name in self.declared:
                try:
                    checked[name] = self._adapter(name).validator.validate_python(value)
                except ValidationError as error:
                    errors[name] = error
        if not (errors or unknown):
            return checked
        count = len(unknown) + sum(error.error_count() for error in errors.values())
        if count > limits.FAULTS:
            faults.append(Fault(f"has {count:,} faults, too many to list", path))
            return {}
        details: list[Mapping[str, Any]] = [
            {**detail, "loc": (name, *detail["loc"])}
            for name in filter(errors.__contains__, self.declared)
            for detail in errors[name].errors(include_url=False)
        ]
        for name in unknown:
            kind = "extra_forbidden" if isinstance(name, str) else "invalid_key"
            details.append({"type": kind, "loc": (name,), "input": name, "msg": "must be text"})
        faults.extend(_fault(detail, path, hint=len(faults) < 100) for detail in details)
        return checked

    def _adapter(self, name: str) -> TypeAdapter[Any]:
        if name not in self._adapters:
            self._adapters[name] = TypeAdapter(_kind(self.declared[name], Defaults=dict))
        return self._adapters[name]


BODY = KeyValidator({name: it for name, it in TASK_KEYS.items() if name in BODY_KEYS})
OPTIONS = KeyValidator({name: it for name, it in TASK_KEYS.items() if name not in BODY_KEYS})
DEFAULTS = KeyValidator(DEFAULTS_KEYS)
SETTINGS = KeyValidator(WORKFLOW_KEYS)
"""It leaves what is under `defaults` to `DEFAULTS`."""


def _kind(field: KeyField, **more_kinds: Any) -> Any:
    return ((KINDS | more_kinds)[field.key.kind] if field.key.kind else field.type) | None


def _model(name: str, declared: Mapping[str, KeyField], **more_kinds: Any) -> type[Model]:
    fields: dict[str, Any] = {
        key: (_kind(field, **more_kinds), Field(None, description=field.key.description))
        for key, field in declared.items()
    }
    return create_model(name, __base__=Model, **fields)


def json_schema() -> dict[str, Any]:
    """Return the JSON Schema of workflow files."""
    task = _model("Task", {**OPTIONS.declared, **BODY.declared})
    settings = _model("Settings", WORKFLOW_KEYS, Defaults=_model("DefaultsModel", DEFAULTS_KEYS))

    class TaskModel(task):  # type: ignore[misc, valid-type]
        """A task."""

        model_config = ConfigDict(
            json_schema_extra={"oneOf": [{"required": [key]} for key in BODIES]}
        )

    class WorkflowModel(settings):  # type: ignore[misc, valid-type]
        """A dagexec workflow."""

        model_config = ConfigDict(json_schema_extra={"patternProperties": {r"^(x-|\$schema)": {}}})

        tasks: dict[str, TaskModel] = Field(json_schema_extra={"type": ["object", "null"]})

    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    schema = WorkflowModel.model_json_schema()
    # Pydantic refuses a reference that it did not make.
    schema["$defs"]["TaskModel"]["properties"]["workflow"]["anyOf"].append({"$ref": "#"})
    return {**dialect, **schema}


def _fault(detail: Mapping[str, Any], path: tuple[str, ...], hint: bool) -> Fault:
    written = detail["input"]
    path = (*path, *(key for key in detail["loc"] if key != "[key]"))
    if detail["type"] == "extra_forbidden":
        return Fault(f"unknown key{_key_hint(path) if hint else ''}", path)
    if path[-1:] == ("capacity",) and detail["loc"][0] == "pools":
        path = path[:-1]  # A bare count is read as {capacity: count}.
    message = detail["msg"].removeprefix("Value error, ").replace("Input should", "must")
    if detail["type"] == "literal_error" and path[-1] == "when":
        message += hints.about_when(written)
    if detail["type"] == "invalid_key" and written is True:
        message = "YAML 1.1 reads a bare 'on' as true; put it in quotes"
    return Fault(_WORDING.get(detail["type"], message), path)


def _key_hint(path: tuple[str, ...]) -> str:
    *within, key = path
    known: Collection[str] = TASK_KEYS
    if not within:
        known = [*WORKFLOW_KEYS, "tasks"]
    elif within[0] == "notify":
        known = notify.SubscriptionModel.model_fields
    elif within == ["defaults"]:
        known = DEFAULTS_KEYS
    elif within == ["schedule"]:
        known = schedules.ScheduleModel.model_fields
    elif within[0] == "pools":
        known = policies.PoolModel.model_fields
    elif within[-1] in _POLICIES and within[:-1] != ["tasks"]:
        known = _POLICIES[within[-1]].model_fields
    if not within and key in DEFAULTS_KEYS:
        return "; to set it for every task, put it under 'defaults'"
    if known is DEFAULTS_KEYS and key in ("serial", "poll"):
        return "; set it on each task that needs it"
    if known is not TASK_KEYS and key in TASK_KEYS:
        return "; it belongs in a task, so check the indentation"
    return key_hint(str(key), known)
