"""Reading what a run's attempts are told, from its hash or from a lane's message."""

from base64 import b64decode, b64encode
from collections.abc import Mapping

import msgspec

from dagexec.backends.fleet.redis.store import RedisStore
from dagexec.errors import UnknownRun
from dagexec.model.refs import Fetch
from dagexec.records.codec import check_format, decode_code, decode_settings, pack
from dagexec.runtime.host import RunContext

_FIELDS = "format", "user", "brief", "code", "generation", "traceparent"
_MOST_CARRIED_BYTES = 4096


def to_carry(fields: Mapping[str, bytes]) -> str:
    """Return what spares a lane a request, given its run's hash; or '' if that is too large."""
    data = pack([fields.get(name) for name in _FIELDS])
    return b64encode(data).decode() if len(data) <= _MOST_CARRIED_BYTES else ""


def read_run_context(store: RedisStore, run: str, fetch: Fetch, carried: str = "") -> RunContext:
    """Return a run's context. Raises `UnknownRun` or `NewerFormat`."""
    found, user, data, code, generation, traceparent = (
        msgspec.msgpack.decode(b64decode(carried))
        if carried
        else store.link.call("HMGET", store.link.key("run", run), *_FIELDS)
    )
    if data is None:
        raise UnknownRun(f"there is no run {run}")
    check_format(int(found), f"run {run}")
    return RunContext(
        run,
        user.decode(),
        decode_settings(data, fetch),
        store.storage_config(),
        decode_code(code),
        int(generation or 0),
        (traceparent or b"").decode(),
    )
