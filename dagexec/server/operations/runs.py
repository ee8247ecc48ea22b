"""Operations on runs."""

from functools import partial
from typing import Literal

from msgspec.structs import replace

from dagexec.engine.backend import Conditions
from dagexec.errors import NotAllowed, UsageError
from dagexec.model.code import RunCode
from dagexec.records.codec import RunInfo
from dagexec.records.reader import RunReader
from dagexec.records.selection import Page, Selection
from dagexec.server import rights, uploads
from dagexec.server.operations.base import Operations
from dagexec.server.rights import Right
from dagexec.service.approvals import Answer
from dagexec.service.remote import wire
from dagexec.service.retries import RetryPreview, RetryRequest
from dagexec.service.selecting import act_on


class RunOperations(Operations):
    """`Service` says what each does."""

    # Reading

    def user(self) -> str:
        return self._user.name

    def find(self, run: str) -> str:
        return self._service.find(run)

    def summary(self, run: str) -> RunInfo:
        return self._service.summary(run)

    def select(self, selection: Selection, limit: int, after: str | None) -> Page:
        return self._service.select(selection, limit, after)

    def size(self) -> int:
        return self._service.size()

    def conditions(self, run: str) -> Conditions:
        found = self._service.conditions(self._store.info(run))
        return replace(found, queues=None if found.queues is None else list(found.queues))

    def preview_retry(self, run: str, request: RetryRequest) -> RetryPreview:
        return self._service.preview_retry(run, self._limited(request))

    # Acting on runs

    def create(self, graph: bytes, key: str | None) -> tuple[str, bool]:
        rights.require(self._user, "submit")
        if not self._store.is_fleet:
            raise UsageError("this server runs no task; use `dagexec run`, or give it --broker URL")
        checked = uploads.received_graph(graph)
        rights.require_accounts(self._user, checked)
        run, is_new = self._service.create(checked, key)
        if is_new:
            self._log("submitted run %s", run, run=run, workflow=checked.settings.name)
        else:
            self._require("cancel", run)  # A key must not pass off another's run as the user's.
        return run, is_new

    def supersede(self, run: str, only_own: bool) -> tuple[str, ...]:
        self._require("cancel", run)
        return self._service.supersede(run, only_own=only_own or not self._user.is_admin)

    def cancel(self, run: str, force: bool) -> None:
        info = self._require("cancel", run)
        self._service.cancel(run, force=force)
        self._log("cancelled run %s", run, run=run, workflow=info.name)

    def answer(
        self,
        run: str,
        task: str | None,
        approves: bool,
        note: str | None,
        params: dict[str, str] | None = None,
    ) -> Answer:
        info = self._require("approve", run)
        answer = self._service.answer(run, task, approves=approves, note=note, params=params)
        done = "approved" if approves else "rejected"
        self._log(f"{done} %s of run %s", answer.task, run, run=run, workflow=info.name)
        return answer

    def retry(self, run: str, request: RetryRequest, code: RunCode | None) -> bool:
        info, user = self._require("retry", run), self._user
        if code is not None:
            uploads.check_code(code)
        is_changed = request.concurrency is not None or bool(code and code.snapshot)
        if is_changed and "submit" not in user.rights:
            raise NotAllowed(f"a {user.role} may retry a run, but not change its code or its cap")
        if not is_changed and (info.version is not None or "submit" not in user.rights):
            code = None  # It would replace the code that the run has.
        # A registered workflow's `run_as` was an admin's choice.
        if not user.is_admin and (is_changed or info.version is None):
            rights.require_accounts(user, RunReader(self._store, run).state.graph)
        if is_retried := self._service.retry(run, self._limited(request), code):
            self._log("retried run %s", run, run=run, workflow=info.name)
        return is_retried

    def delete(self, run: str, force: bool) -> None:
        rights.require(self._user, "delete")  # The run is not read, since it may be damaged.
        self._service.delete(run, force=force)
        self._log("deleted run %s", run, run=run)

    def act_on_each(
        self, verb: Literal["cancel", "delete"], runs: list[str], force: bool
    ) -> dict[str, str]:
        rights.require(self._user, verb)
        if len(runs) > wire.RUNS_AT_ONCE:
            raise UsageError(f"a request acts on at most {wire.RUNS_AT_ONCE} runs")
        return dict(act_on(runs, partial(getattr(self, verb), force=force)))

    def _limited(self, request: RetryRequest) -> RetryRequest:
        return replace(request, may_approve="approve" in self._user.rights)

    def _require(self, right: Right, run: str) -> RunInfo:
        info = self._service.summary(run)
        rights.require(self._user, right, info)
        return info
