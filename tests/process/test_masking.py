"""The ordinary forms in which a secret reaches a log."""

import base64
import html
import shlex
import subprocess
from urllib.parse import quote, urlencode

import pytest

from dagexec.backends.process.capture import Capture
from dagexec.runtime.masking import Masker
from tests.process.conftest import call
from tests.store.writers import assignment

AWKWARD = "hunter2/+ it's ä$x"


def in_bash(command):
    env = {"A_TOKEN": AWKWARD, "LC_ALL": "C.UTF-8"}
    done = subprocess.run(["bash", "-c", command], env=env, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    "show",
    [
        lambda: urlencode({"key": AWKWARD}),
        lambda: quote(AWKWARD),
        lambda: quote(AWKWARD, safe=""),
        lambda: repr(AWKWARD.encode()),
        lambda: repr(f'"{AWKWARD}"'),
        lambda: shlex.quote(AWKWARD),
        lambda: in_bash('set -x; : "Bearer $A_TOKEN"'),
        lambda: in_bash("export -p"),
        lambda: in_bash('printf %q "$A_TOKEN"'),
        lambda: html.escape(AWKWARD),
    ],
)
def test_a_secret_is_masked_however_it_is_quoted(show):
    assert "hunter2" in show()
    assert "hunter2" not in Masker({"A_TOKEN": AWKWARD}).mask_text(show())


@pytest.mark.parametrize("secret", [AWKWARD, "ab?>~" * 5, "0123456789abcdefghij_" * 9])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode, base64.b16encode])
def test_a_secret_is_masked_in_base64_and_hexadecimal_wherever_it_starts(secret, encode):
    masker = Masker({"A_TOKEN": f"{secret}\r\n"})  # As it is read from a file.

    for user in ("", "a:", "al:", "ada:"):
        masked = masker.mask(encode(f"{user}{secret}\n".encode()))
        assert len(masked.replace(b"***", b"")) <= 2 * len(user) + 6
    assert len(masker.mask(base64.encodebytes(secret.encode())).strip(b"*\n")) <= 4


@pytest.mark.parametrize(
    ("name", "value", "masked"),
    [
        ("SECRETKEY", "hunter2", "***"),
        ("SSHPASS", "hunter2", "***"),
        ("GITHUB_PAT", "hunter2", "***"),
        ("DSN", "host=db password=hunter2 user=a", "host=db password=*** user=a"),
        ("DSN", "host=db password='hunter 2'", "host=db password='***'"),
        ("JAVA_OPTS", "-Xmx1g -Ddb.password=hunter2", "-Xmx1g -Ddb.password=***"),
        ("ODBC", "Uid=a;Pwd=hunter2;", "Uid=a;Pwd=***;"),
        ("STORAGE", "AccountName=a;AccountKey=hunter2==;B=c", "AccountName=a;AccountKey=***;B=c"),
        ("FEED", "https://a.test/?api_key=hunter2&b=c", "https://a.test/?api_key=***&b=c"),
        ("DB_URL", "postgresql://a:hun/ter2@db/app", "postgresql://a:***@db/app"),
        ("REPO", "https://hunter2hunter2hunter2@a.test/b", "https://***@a.test/b"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=hunter2,b=c", "***"),
        ("MAX_TOKENS", "100000", None),
        ("TOKEN_TIMEOUT", "100000", None),
        ("BYPASS", "everything", None),
        ("SITE", "http://localhost:8080?to=a@b.test", None),
        ("SITE", "http://localhost:8080/users/@me", None),
    ],
)
def test_what_a_variable_gives_away(name, value, masked):
    assert Masker({name: value}).mask_text(value) == (masked or value)


def test_the_other_stream_may_interrupt_a_secret():
    log = Capture(assignment(0), Masker({"A_TOKEN": "hunter2"}))

    for stream, data in (("stdout", b"hun"), ("stderr", b"note\n"), ("stdout", b"ter2\n")):
        log.add(stream, data)

    assert log.finish(float("inf")).data == b"note\n***\n"


def test_a_secret_that_a_tasks_process_loads_is_masked(project):
    project.write("import os\nos.environ['LATE_TOKEN'] = 'hunter2-late'", "late.py")
    project.write("""
        import os

        os.environ.update(DOTENV_TOKEN="hunter2-dotenv", LICENCE="hunter2-named")

        def show(item):
            import late
            os.environ["VAULT_TOKEN"] = f"hunter2-vault-{item}"
            names = "DOTENV_TOKEN", "LICENCE", "LATE_TOKEN", "VAULT_TOKEN"
            print(*(os.environ[name] for name in names))
    """)

    result = project.run({"show": call("show", secrets="LICENCE", for_each=list("abcdefghij"))})

    assert project.logs(result.raise_for_status()) == "*** *** *** ***\n" * 10
