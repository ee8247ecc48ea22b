"""Every example of the manual is run as its reader would, or is checked and says why it is not."""

import os
import re
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from dagexec.testing.fleet import LocalFleet
from tests import launcher
from tests.docs.checks import check_shell
from tests.docs.pages import PAGES, ROOT, blocks_in, name_of, prose_in
from tests.docs.reader import Reader


@pytest.fixture(scope="module")
def path():
    """A `PATH` that has this Python, and `dagexec` by way of the launcher."""
    folders = map(os.path.dirname, [launcher.client(), sys.executable])
    return os.pathsep.join([*folders, os.environ["PATH"]])


@pytest.fixture(scope="module")
def listener():
    """The address of a server that accepts notifications and traces."""

    class Accepting(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Accepting) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def follow(path, listener, dagexec_redis, tmp_path):
    def follow(markdown):
        with LocalFleet(dagexec_redis) as fleet:
            env = {"PATH": path, "LOGNAME": "ada", "DAGEXEC_NAMESPACE": fleet.namespace}
            with Reader(tmp_path, os.environ | env, dagexec_redis, listener) as reader:
                for block in blocks_in(markdown):
                    with noting(f"in the block at line {block.line}"):
                        reader.follow(block)

    return follow


@contextmanager
def noting(place):
    try:
        yield
    except Exception as error:
        error.add_note(place)
        raise


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_page_can_be_followed(page, follow):
    follow(page.read_text())


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_in_the_text_exist(page):
    prose = prose_in(page.read_text())
    assert not re.search(r"```|~~~|\n\n {4,}[^ \d*-]", prose), "a block that no test would see"
    for command in re.findall(r"`(dagexec [^`]+)`", prose):
        check_shell(command)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_each_file_that_a_page_gives_is_used(page):
    blocks = [it for it in blocks_in(page.read_text()) if not it.why_not_run]
    for block in blocks:
        if block.title and not (ROOT / block.title).exists():
            names = Path(block.title).with_suffix("").parts
            if names[-1].startswith(("test_", "conftest")):
                names = ["pytest"]
            assert any(name in it.text for name in names for it in blocks if it is not block), names


@pytest.mark.parametrize(
    ("markdown", "error"),
    [
        ("```console\n$ echo one\ntwo\n```", "only shown: +two"),
        ("```console\n$ echo one; echo two\none\n```", "only printed: two"),
        ("```sh\ndagexec check missing.yaml\n```", "exit status 2"),
        ("```sh\ntrue  # exits with 1\n```", "exit status 0"),
        ("```yaml\ntasks: {a: {run: exit 3}}\n```", "exit status 1"),
        ("```python\nassert False\n```", "exit status 1"),
        ("```text\nanything\n```", "say why it is not run"),
        ("```\nanything\n```", "needs a language"),
        ("```sh\necho https://example.com\n```", "cannot reach"),
        ("<!-- test: not run: slow -->\n```sh\ndagexec drill --fast\n```", "dagexec drill"),
        ('```python title="dagexec/errors.py"\nclass Unheard: ...\n```', "does not say this"),
    ],
)
def test_a_wrong_example_fails(markdown, error, follow):
    with pytest.raises(AssertionError, match=error):
        follow(markdown)
