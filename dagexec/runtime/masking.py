"""Finding secrets in an environment, and masking them in text."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import copy
from functools import lru_cache

MASK = "***"

_SECRET_NAME = (
    r"(?i)(PASSWORD|PASSWD|PASSPHRASE|SECRET|TOKEN|CREDENTIAL)S?(?![A-Z])"
    r"|((API|ACCESS|ACCOUNT|PRIVATE|SECRET)KEY|(SSH|DB)PASS)(?![A-Z])"
    r"|(?<![A-Z])(KEYS?|PASS|PAT|AUTH|AUTHORIZATION)(?![A-Z])|_PWD$|^DAGEXEC_NOTIFY_"
    r"|^OTEL_\w+_HEADERS$"
)
_ABOUT_A_SECRET = (
    r"(?i)_(FILE|PATH|DIR|SOCK|NAME|USER|TYPE|URL|TTL|TIMEOUT|LENGTH|SIZE|LIMIT)$|(^|_)MAX_"
)
_SHORTEST = 6
"""A shorter value is masked only beside its name, unless a task names it as a secret."""
_URL_PASSWORD = re.compile(rb"(://[^\s/:]{0,256}:)(?!\d+\?\w+=)([^\s/\"]{1,2048})(?=@)")
_QUERY_PASSWORD = re.compile(rb"([?&;]password=)([^\s&;\"']+)")
_URL_CREDENTIAL = r"://(?:[^\s/:@]*:(?!\d+[/?])([^\s@]+)|([\w-]{20,}))@"
"""In a variable: a password, even one that should have been escaped, or a token as the user."""
_FIELD = r"""(?:^|[\s;?&])([\w.-]+)=(?:'([^']*)'|"([^"]*)"|([^\s;&]+))"""
"""In a variable: a part of a connection string, or of a URL's query."""
_IN_HTML = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&#x27;"})
_BASE64_LINES = (64, 76)
"""The lengths at which `openssl` and `base64` break their output."""
_UNFINISHED_URL = re.compile(rb":(/(/\S*)?)?\Z")
_LONGEST_URL = 2400


class Masker:
    """Masks named secrets, variables whose names mark them as secret, and passwords in URLs."""

    def __init__(
        self,
        environment: Mapping[str, str],
        named: Collection[str] = (),
        overrides: Mapping[str, str] | None = None,
    ) -> None:
        self._named = named
        self._replacements: list[tuple[bytes, bytes]] = []
        self._add([*environment.items(), *(overrides or {}).items()])

    def including(self, variables: Iterable[tuple[str, str]]) -> "Masker":
        """Make a masker that also knows the secrets among some further variables."""
        masker = copy(self)
        masker._add(variables)
        return masker

    def mask(self, data: bytes) -> bytes:
        """Mask the secrets in some output."""
        for text, masked in self._replacements:
            data = data.replace(text, masked)
        if b"://" in data:
            for pattern in (_URL_PASSWORD, _QUERY_PASSWORD):
                data = pattern.sub(rb"\1" + MASK.encode(), data)
        return data

    def mask_text(self, text: str) -> str:
        """Mask the secrets in a message, and escape what UTF-8 cannot hold."""
        return self.mask(text.encode(errors="backslashreplace")).decode(errors="replace")

    def mask_start(self, data: bytes) -> tuple[bytes, bytes]:
        """Mask output that may go on. Returns it less any end that may start a secret, and that."""
        cut = len(data) - max((_overlap(data, text) for text, _ in self._replacements), default=0)
        if url := _UNFINISHED_URL.search(data, max(0, len(data) - _LONGEST_URL)):
            cut = min(cut, url.start())
        for text, _ in self._replacements if cut < len(data) else ():
            start = data.find(text, max(0, cut - len(text) + 1))
            cut = start if 0 <= start < cut else cut  # Or a whole secret would be cut in two.
        return self.mask(data[:cut]), data[cut:]

    def _add(self, variables: Iterable[tuple[str, str]]) -> None:
        found = dict(self._replacements) | {
            os.fsencode(text): os.fsencode(masked)
            for name, value in variables
            for text, masked in _replacements(name, value, name in self._named)
        }
        self._replacements = sorted(found.items(), key=lambda pair: -len(pair[0]))


def secret_in(value: bytes, named: Collection[str]) -> str | None:
    """Return the name of a secret that some JSON holds, if it holds any of the named ones."""
    for name in named:
        secret = os.environ.get(name, "").strip()
        forms = _forms(secret)
        if secret and any(os.fsencode(form) in value for form in forms):
            return name
    return None


@lru_cache(maxsize=1024)
def _replacements(name: str, value: str, is_named: bool) -> tuple[tuple[str, str], ...]:
    """The texts that give away a variable's secret, each with what to show instead."""
    texts = {form for it in _passwords_in(value) if len(it) >= _SHORTEST for form in _forms(it)}
    if is_named or _marks_a_secret(name):
        if value and len(value) < _SHORTEST and not is_named:
            forms = (f"{name}=%s\n", f"'{name}': '%s'", f'"{name}": "%s"', f'{name}="%s"')
            return tuple((it.replace("%s", value), it.replace("%s", MASK)) for it in forms)
        # A secret of several lines may be printed line by line.
        texts |= {line.strip() for line in value.splitlines() if len(line.strip()) >= 8}
        texts |= _forms(value) | _forms(value.strip())
    return tuple((text, MASK) for text in texts if text)


def _marks_a_secret(name: str) -> bool:
    return bool(re.search(_SECRET_NAME, name)) and not re.search(_ABOUT_A_SECRET, name)


def _forms(secret: str) -> set[str]:
    """A secret as it is, as Python, JSON, HTML, a URL and a shell quote it, and encoded."""
    import json
    from urllib.parse import quote, quote_plus

    data = os.fsencode(secret)
    return {
        secret,
        repr(secret)[1:-1],
        repr(secret + '"')[1:-2],  # As a part of a text that has both kinds of quote.
        repr(data)[2:-1],
        json.dumps(secret)[1:-1],
        json.dumps(secret, ensure_ascii=False)[1:-1],
        quote(data),
        quote(data, safe=""),
        quote_plus(data),
        secret.replace("'", "'\\''"),
        secret.replace("'", "'\"'\"'"),
        re.sub(r'[\\"$`]', r"\\\g<0>", secret),
        re.sub(r"[^\w%+./:=@-]", r"\\\g<0>", secret),
        secret.translate(_IN_HTML),
        *(_encodings(data) if len(data) >= _SHORTEST else ()),
    }


def _encodings(secret: bytes) -> Iterator[str]:
    """A secret in hexadecimal and in Base64, also as a part of more, as in a Basic credential."""
    from binascii import b2a_base64

    yield from (secret.hex(), secret.hex().upper())
    for before in range(3):  # The characters at either end also depend on its neighbours.
        whole = b2a_base64(bytes(before) + secret, newline=False).decode()
        text = whole[(4 * before + 2) // 3 : 4 * (before + len(secret)) // 3]
        yield from (text, text.replace("+", "-").replace("/", "_"))
        for width in () if before else _BASE64_LINES:
            lines = (text[start : start + width] for start in range(0, len(text), width))
            yield from (line for line in lines if len(line) >= 8)


def _passwords_in(value: str) -> Iterator[str]:
    """Find the secret parts of a URL or a connection string."""
    found = []
    if "://" in value:
        found += [os.fsdecode(it) for _, it in _URL_PASSWORD.findall(os.fsencode(value))]
        found += map("".join, re.findall(_URL_CREDENTIAL, value))
    for name, *texts in re.findall(_FIELD, value) if "=" in value else ():
        # Alone, `key` is as often a selector or a column, and `auth` a method.
        if name.lower() not in ("key", "auth") and _marks_a_secret(f"_{name}"):
            found.append("".join(texts))
    for password in found:
        from urllib.parse import unquote

        yield from (password, unquote(password))


def _overlap(data: bytes, secret: bytes) -> int:
    """The length of the longest end of `data` that is a start of `secret`, but not all of it."""
    start = max(0, len(data) - len(secret) + 1)
    while (start := data.find(secret[:1], start)) >= 0:
        if secret.startswith(data[start:]):
            return len(data) - start
        start += 1
    return 0
