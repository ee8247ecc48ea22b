"""Sending notices through Apprise, to the destinations that this process's environment defines.

A destination's URL holds its secrets, so nothing that Apprise logs or raises is passed on.
"""

import atexit
import logging
import os
import re
import threading
import time
from concurrent.futures import Future, wait
from functools import cache, partial
from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode, urlsplit, urlunsplit

from dagexec import settings
from dagexec.engine.threads import in_background
from dagexec.errors import DagexecError
from dagexec.extras import install_command
from dagexec.logs import about
from dagexec.records.signals import Notice

if TYPE_CHECKING:
    from apprise import Apprise

log = logging.getLogger("dagexec.notify")

_TYPES = {"succeeded": "success", "failed": "failure", "timed_out": "failure", "approval": "info"}
_MARKUP = re.compile(r"@(?=everyone|here)|(?<!\w)@(?=[\w&!])|<(?=!|\w+:)|\](?=\()")
"""Mentions and disguised links, which chat services find even in plain text."""
_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_LIBRARIES = ("apprise", "urllib3", "requests", "oauthlib")
_DIRECT_DELAYS = (1.0, 2.0, 4.0)
_EXIT_SECONDS = 15.0
_ANSWER_SECONDS = 15.0
"""Apprise waits 4 s, and a slower destination would get each notice again and again."""

_withheld = threading.local()
_sending: dict[Future[None], Notice] = {}
_loading = threading.Lock()
os.register_at_fork(after_in_child=_sending.clear)


class Undelivered(DagexecError):
    """A destination cannot be used, or did not take a notice. The message is safe to show."""


class Destination:
    """Where the notices for one name go. Raises `Undelivered` if its URL cannot be used."""

    def __init__(self, name: str, url: str) -> None:
        self.name = name
        self._service = _load(settings.notify_variable(name), url)

    def send(self, notice: Notice) -> None:
        """Return once the destination has taken a notice, or raise `Undelivered`."""
        body = "\n".join([*map(as_plain_text, notice.lines), *filter(None, [_link(notice)])])
        kind = _TYPES.get(notice.occasion, "warning")
        with _Withholding() as said:
            if self._service.notify(body, as_plain_text(notice.title), kind, body_format="text"):
                return
        status = re.search(r"\berror=([1-5]\d\d)\b", " ".join(said))
        raise Undelivered(f"it answered {status[1]}" if status else "it failed or did not answer")


def as_plain_text(text: str) -> str:
    """Make text one line in which a chat service finds no mention and no disguised link."""
    return _MARKUP.sub("\\g<0>\u200b", _CONTROLS.sub(" ", text))


def describe_undefined(name: str) -> str:
    """Say that a fleet has no destination with a name, and what to do."""
    variable = settings.notify_variable(name)
    return f"no coordinator defines the destination {name!r}; set {variable} to an Apprise URL"


def log_delivery(level: int, notice: Notice, what: str) -> None:
    fields = about(notice.run, notice.workflow, notice.task, destination=notice.destination)
    log.log(level, "notifying %s that %s: %s", notice.destination, notice.title, what, extra=fields)


def send_directly(notices: list[Notice]) -> None:
    """Send notices in the background, with no outbox. The process waits for them at exit."""
    for notice in notices:
        if url := settings.destinations().get(notice.destination):
            future = in_background(partial(_send_with_retries, notice, url))
            _sending[future] = notice
            future.add_done_callback(_sending.pop)
        else:
            variable = settings.notify_variable(notice.destination)
            log_delivery(logging.WARNING, notice, f"not sent, since {variable} is not set")


def _send_with_retries(notice: Notice, url: str) -> None:
    try:
        destination = _destination(notice.destination, url)
        for delay in _DIRECT_DELAYS:
            try:
                return destination.send(notice)
            except Undelivered:
                time.sleep(delay)
        destination.send(notice)
    except Undelivered as error:
        log_delivery(logging.WARNING, notice, f"not sent: {error}")


_destination = cache(Destination)


@atexit.register
def _finish_sending() -> None:
    unsent = dict(_sending)
    for future in wait(unsent, _EXIT_SECONDS).not_done:
        log_delivery(logging.WARNING, unsent[future], "not sent: it did not answer in time")


def _link(notice: Notice) -> str | None:
    if not (dashboard := settings.dashboard()):
        return None
    if notice.run is None:
        return f"{dashboard}/#/workflows/{quote(notice.workflow, safe='')}"
    query = f"?{urlencode({'task': notice.task})}" if notice.task else ""
    return f"{dashboard}/#/runs/{notice.run}{query}"


def _load(variable: str, url: str) -> "Apprise":
    try:
        from apprise import Apprise, AppriseAsset
    except ModuleNotFoundError:
        raise Undelivered(f"{variable} needs: {install_command('notify')}") from None
    # With no threads of its own, it also works while the interpreter exits.
    asset = AppriseAsset(app_id="dagexec", app_desc="dagexec", async_mode=False, service_timeout=0)
    with _loading, _Withholding():
        service = Apprise(asset=asset)
        if service.add(url) or service.add(_as_webhook(url)):
            for server in service if "rto=" not in url else ():
                server.socket_read_timeout = max(server.socket_read_timeout, _ANSWER_SECONDS)
            return service
    raise Undelivered(f"{variable} is not a URL that Apprise knows")


def _as_webhook(url: str) -> str:
    """Spell a plain HTTP address as Apprise does. It sends on the query's keys that have a dash."""
    scheme, host, path, query, _ = urlsplit(url.strip())
    if scheme not in ("http", "https"):
        return url
    passed_on = "&".join(f"-{pair}" for pair in query.split("&") if pair)
    return urlunsplit((scheme.replace("http", "json"), host, path, passed_on, ""))


class _Withholding:
    """Keeps what libraries log on this thread from every handler, and swallows what they raise."""

    def __enter__(self) -> list[str]:
        for name, logger in list(logging.root.manager.loggerDict.items()):
            if name.startswith(_LIBRARIES) and isinstance(logger, logging.Logger):
                logger.addFilter(_withhold)
        said: list[str] = []
        _withheld.messages = said
        return said

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        del _withheld.messages
        return kind is not None and issubclass(kind, Exception)


def _withhold(record: logging.LogRecord) -> bool:
    if (messages := getattr(_withheld, "messages", None)) is not None:
        messages.append(record.getMessage())
    return messages is None
