"""Someone who follows a page from top to bottom, in one folder and one shell.

- A block with a title is saved as that file. If the project has the file, it must be an excerpt.
- A workflow with no title is run with `dagexec run`, and Python with no title as a script. A
  script such as `./deploy.sh` that the page does not give is one that succeeds.
- Each command must exit with 0, or with what its comment says: `# exits with 1`. In a `console`
  block, what it prints must be what is shown below it, if anything is.
- A worker, coordinator, server or `dev`, and a command that ends in `&`, goes on in the background.
- Every Redis URL becomes that of the tests' Redis, port 8765 a free one, and a destination or a
  collector a listener on loopback. A command with any other address is refused.
"""

import os
import re
import select
import shutil
import signal
import subprocess
import time
from contextlib import suppress

from dagexec.testing.redis_server import free_port
from dagexec.testing.waiting import wait_until
from tests.docs.checks import SHELLS, check, differences, is_workflow
from tests.docs.pages import ROOT, Command, commands_in

_SERVICE = re.compile(r"(?:\w+=\S+ )*dagexec (worker|coordinator|server|dev)\b")
_IS_READY = {"worker": " serves ", "coordinator": " serves ", "server": "dashboard", "dev": "Logs:"}
# These are asked again until they answer as shown, as a reader is slower than the fleet.
_MAY_COME_TOO_SOON = re.compile(
    r"(dagexec (status|why|logs|get|workers|workflows|locks|doctor|approve|reject)|cat|ls|grep)\b"
)


class Reader:
    def __init__(self, folder, env, broker, listener):
        self.folder = folder / "project"
        self.folder.mkdir()
        self._outputs = (folder / f"output-{number}" for number in range(10**6))
        self._broker, self._port = broker, free_port()
        self._replacements = {
            r"\brediss?://[^\s'\"]+": broker,
            r"https://dagexec\.example\.com|http://(127\.0\.0\.1|localhost):8765": (
                f"http://127.0.0.1:{self._port}"
            ),
            r"\b(jsons?://|slack://|https://hooks\.)[^\s'\"]+": f"json://{listener}/",
            r"http://collector:4318": f"http://{listener}",
            r"/mnt/shared": str(folder),
        }
        self._shell = subprocess.Popen(
            ["bash", "--norc", "-o", "pipefail"],
            cwd=self.folder,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._shell, suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGKILL)

    def follow(self, block):
        if block.title and (ROOT / block.title).is_file():
            source = " ".join((ROOT / block.title).read_text().split())
            assert " ".join(block.text.split()) in source, f"{block.title} does not say this"
            return
        check(block)
        if block.why_not_run or block.language == "mermaid":
            return
        self._copy_project_files(block.text)
        if block.title:
            self._save(block.title, block.text)
        elif block.language == "fleet":
            self._type(Command(f"export DAGEXEC_BROKER={self._broker}", []))
            self._type(Command(f"dagexec worker -c 4 {block.text}", []))
            self._type(Command("dagexec coordinator", []))
        elif block.language in SHELLS:
            for command in commands_in(block):
                self._type(command)
        elif block.language == "python":
            self._save("example.py", block.text)
            self._type(Command("python example.py", []))
        else:
            assert is_workflow(block), "give it a title, or say why it is not run"
            self._save("example.yaml", block.text)
            self._type(Command(f"dagexec run example.yaml {block.options}", []))

    def _copy_project_files(self, text):
        for name in ("examples", "workers"):
            if re.search(rf"\b{name}[/.]\w", text) and not (self.folder / name).exists():
                shutil.copytree(ROOT / name, self.folder / name)

    def _save(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self._localized(text))
        path.chmod(0o755 if text.startswith("#!") or name.endswith(".sh") else 0o644)
        for script in re.findall(r"(?<![\w.])\./([\w/-]+\.sh)", text):
            if not (self.folder / script).exists():
                self._save(script, "#!/bin/sh\n")

    def _localized(self, text):
        for pattern, replacement in self._replacements.items():
            text = re.sub(pattern, replacement, text)
        hosts = re.findall(r"\b(?!unix)\w+://(?:[^\s/@]*@)?([\w.-]+)", text)
        assert set(hosts) <= {"127.0.0.1", "localhost"}, f"a test cannot reach {hosts}"
        return text

    def _type(self, command):
        text = self._localized(command.text)
        patience = time.monotonic() + 20 * bool(_MAY_COME_TOO_SOON.match(text))
        bare = re.sub(r" +#[^'\"\n]*$", "", text)
        while True:
            is_background = not command.status and (_SERVICE.match(bare) or bare.endswith("&"))
            status, output = self._start(bare.rstrip("& ")) if is_background else self._run(text)
            as_shown = output.replace(f":{self._port}", ":8765").replace(f"{self.folder}/", "")
            as_shown = as_shown.replace(str(self.folder.parent), "/mnt/shared")
            wrong = differences(command.shown, as_shown) if command.shown else []
            if status == command.status and not wrong:
                return
            if time.monotonic() > patience:
                report = [f"$ {command.text}", output, f"exit status {status}", *wrong]
                raise AssertionError("\n".join(report))
            time.sleep(0.25)

    def _ask(self, script):
        self._shell.stdin.write(script + "\n")
        self._shell.stdin.flush()
        assert select.select([self._shell.stdout], [], [], 60)[0], f"no end to: {script}"
        return int(self._shell.stdout.readline())

    def _run(self, text):
        output = next(self._outputs)
        status = self._ask(f"{{ {text}\n}} </dev/null >>{output} 2>&1; echo $?")
        return status, output.read_text()

    def _start(self, text):
        service = found[1] if (found := _SERVICE.match(text)) else None
        if service in ("server", "dev"):
            text = f"{re.sub(r' --port[ =][0-9]+', '', text)} --port {self._port}"
        output = next(self._outputs)
        output.touch()
        pid = self._ask(f"</dev/null >>{output} 2>&1 {text} & echo $!")

        def is_ready():
            assert self._ask(f"kill -0 {pid}; echo $?") == 0, f"{text}\n{output.read_text()}"
            return _IS_READY[service] in output.read_text()

        if service:
            wait_until(is_ready, text)
        if service == "dev":  # The reader pastes the lines that it prints.
            folder = re.search(r"Logs: (\S+)/logs", output.read_text())[1]
            self._replacements[r"/tmp/dagexec-\w{8}"] = folder
        return 0, output.read_text()
