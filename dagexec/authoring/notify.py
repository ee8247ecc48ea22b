"""The `notify` key."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from dagexec.authoring.kinds import Accepts, Model, Text, as_list
from dagexec.model.notify import MOST_SUBSCRIPTIONS, Occasion, Subscription


def _destination(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):  # Not quoted: it may be a secret URL.
        raise ValueError(
            "must be a name of letters, digits, '_' and '-', such as ops; its URL belongs in the"
            " coordinator's DAGEXEC_NOTIFY_OPS"
        )
    return name


def _subscriptions(value: object) -> object:
    listed = value if isinstance(value, list | tuple) else [value]
    if len(listed) > MOST_SUBSCRIPTIONS:
        raise ValueError(f"may have at most {MOST_SUBSCRIPTIONS} entries")
    return [it if isinstance(it, Mapping) else {"to": it} for it in listed]


class SubscriptionModel(Model):
    to: Annotated[Text, AfterValidator(_destination)] = Field(description="A destination's name.")
    on: Annotated[
        list[Occasion],
        Field(min_length=1),
        BeforeValidator(as_list, json_schema_input_type=Occasion | list[Occasion]),
    ] = Field(list(Subscription("").on))


Subscriptions = Annotated[
    list[SubscriptionModel],
    BeforeValidator(
        _subscriptions,
        json_schema_input_type=str | SubscriptionModel | list[str | SubscriptionModel],
    ),
    AfterValidator(lambda models: tuple(Subscription(it.to, tuple(it.on)) for it in models)),
    Accepts("str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]]"),
]
