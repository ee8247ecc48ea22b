import json
import logging
import re

import pytest

from dagexec import InvalidWorkflow, Workflow
from dagexec.backends.fleet.coordinator.notifier import retry_delay
from dagexec.engine.destinations import _as_webhook, _load, as_plain_text
from dagexec.model.notify import Subscription
from dagexec.service.doctor import examine
from dagexec.testing.waiting import wait_until
from tests.cli.user import User
from tests.signals.conftest import API_KEY


def flow(notify, command="false", name="nightly", more=""):
    task = f"{{run: {json.dumps(command)}}}"
    return Workflow.loads(f"name: {name}\nnotify: {notify}\n{more}\ntasks: {{load: {task}}}")


def findings(fleet):
    return " / ".join(it.detail for it in examine(fleet.store) if it.check == "notifications")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("ops", [Subscription("ops", ("failed", "timed_out", "missed", "approval"))]),
        ("{to: a, on: succeeded}", [Subscription("a", ("succeeded",))]),
        ("[a, {to: b, on: [missed]}]", [Subscription("a"), Subscription("b", ("missed",))]),
    ],
)
def test_the_forms_of_the_key(written, meant):
    assert list(flow(written)._builder.compile().settings.notify) == meant


@pytest.mark.parametrize(
    ("written", "fault"),
    [
        ("'slack://s3cr3t/b/c'", "DAGEXEC_NOTIFY_OPS"),
        ("[{to: ops, on: [failure]}]", "'failed'"),
        ("[{to: ops, on: []}]", "at least 1"),
        ("[{on: failed}]", "to: is required"),
        ("[{to: ops, url: 'slack://s3cr3t'}]", "unknown key"),
        (str(["a"] * 21), "at most 20"),
    ],
)
def test_a_mistake_is_refused_without_showing_a_url(written, fault):
    with pytest.raises(InvalidWorkflow, match=re.escape(fault)) as raised:
        flow(written).run()
    assert "s3cr3t" not in str(raised.value)


def test_a_fan_out_is_not_counted_beside_its_failed_item(watched, receiver):
    text = "notify: ops\ntasks: {a: {run: 'test $DAGEXEC_ITEM = 1', for_each: [1, 2]}}"
    [notice] = receiver.wait_for("ops", watched.client.submit(Workflow.loads(text)).id)
    assert notice["message"].splitlines()[0].endswith(": 1 succeeded, 1 failed.")


def test_a_failure_is_told_with_its_cause_and_a_link_and_no_secret(watched, receiver):
    command = 'echo "@everyone <!here> $API_KEY [$DAGEXEC_NOTIFY_OPS]"; exit 3'
    run = watched.client.submit(flow("[ops, OPS, {to: Data-Team, on: succeeded}]", command))
    [notice] = receiver.wait_for("ops", run.id)
    first, *rest = notice["message"].splitlines()
    assert (notice["title"], notice["type"]) == ("nightly failed", "failure")
    assert re.fullmatch(rf"Run {run.id} of \S+ ended after .*: 1 failed\.", first)
    assert rest == [
        "load: exit status 3 (@\u200beveryone <\u200b!here> *** [])",
        f"dagexec status {run.id}",
        f"https://dag.example/#/runs/{run.id}",
    ]
    assert API_KEY not in notice["message"]

    fine = watched.client.submit(flow("[ops, {to: Data-Team, on: succeeded}]", "true"))
    assert receiver.wait_for("data_team", fine.id)[0]["title"] == "nightly succeeded"
    run.retry()
    assert "on retry 1" in receiver.wait_for("ops", run.id, 2)[1]["message"]
    assert receiver.notices("ops", fine.id) == receiver.notices("data_team", run.id) == []


def test_runs_that_no_worker_touched_are_told_of(watched, receiver):
    def unserved(more=""):
        notify = "{to: ops, on: [failed, cancelled, timed_out]}"
        return watched.client.submit(flow(notify, more=f"defaults: {{queue: none}}\n{more}"))

    late, cancelled, broken = unserved("timeout: 0.1"), unserved(), unserved()
    cancelled.cancel()
    watched.store.set_aside(broken.id, "Redis refused it")
    for run, title, reason in [
        (late, "nightly timed out", "Reason: the run's timeout passed"),
        (cancelled, "nightly cancelled", "1 cancelled"),
        (broken, "nightly failed", "Reason: Redis refused it"),
    ]:
        [notice] = receiver.wait_for("ops", run.id)
        assert notice["title"] == title
        assert reason in notice["message"]


def test_an_approval_is_asked_for_once_and_its_wait_is_a_span(watched, receiver):
    asking = Workflow("deploy", notify={"to": "ops", "on": "approval"})
    asking.add("sign off", approval="Deploy {item}?", for_each=["eu", "us"], timeout=0.3)
    run = watched.client.submit(asking)
    assert run.wait().status == "failed"
    [notice] = receiver.wait_for("ops", run.id)
    assert notice["title"] == "deploy waits for approval"
    assert notice["message"].splitlines()[1:] == [
        "sign off[0]: Deploy eu?",
        "sign off[1]: Deploy us?",
        f"dagexec approve {run.id} 'sign off[0]'",
        f"https://dag.example/#/runs/{run.id}?task=sign+off%5B0%5D",
    ]
    wait_until(lambda: len(receiver.spans(run.id)) == 3, "the spans")
    span = receiver.trace(run.id)[1]["sign off[0]", 1]
    assert (span.status, span.end - span.start > 0.29e9) == ("failed", True)


def test_many_failures_are_cut_short_with_those_that_matter_first(watched, receiver):
    many = Workflow("many", notify="ops")
    many.add("tolerated", run="false", allow_failure=True)
    many.add("each", run="printf %0999d 0; false", for_each=range(8))
    lines = receiver.wait_for("ops", watched.client.submit(many).id)[0]["message"].splitlines()
    assert [it.partition(":")[0] for it in lines[1:7]] == [
        *(f"each[{it}]" for it in range(5)),
        "and 4 more",
    ]
    assert max(map(len, lines)) == 300


def test_a_missed_time_is_told_of_and_an_undefined_destination_is_named(watched, receiver, caplog):
    schedule = "schedule: {every: 1s, overlap: skip}\ndefaults: {queue: none}"
    watched.client.register(flow("[ops, nobody]", name="often", more=schedule))
    try:
        assert re.findall(r"defines the destination '(\w+)'", caplog.text) == ["nobody"]
        assert "no coordinator defines the destination 'nobody'" in findings(watched)
        notice = receiver.wait_for("ops", "often missed")[0]
    finally:
        watched.client.unregister("often")
    assert "UTC: an earlier run had not ended" in notice["message"]
    assert notice["message"].endswith("https://dag.example/#/workflows/often")
    assert "'nobody'; notifications that wait for it" in findings(watched)


def test_a_destination_that_hangs_or_fails_holds_up_nothing_and_leaks_nothing(watched, receiver):
    receiver.refusing.add("flaky")
    first = watched.client.submit(flow("[hung, flaky, ops, typo]"))
    receiver.wait_for("hung", first.id)
    second = watched.client.submit(flow("[hung, ops]"))
    assert second.wait().status == "failed"
    receiver.wait_for("ops", second.id)
    receiver.wait_for("flaky", first.id, 2)
    assert receiver.notices("hung", second.id) == []
    receiver.refusing.clear()
    wait_until(lambda: not watched.store.signals.outboxes()["flaky"].notices, "its delivery")

    log, link = watched.log(watched.processes[0]), watched.store.link
    assert "it answered 500; trying again" in log
    assert "DAGEXEC_NOTIFY_TYPO is not a URL that Apprise knows" in log
    assert "no coordinator defines the destination 'typo'" in findings(watched)
    stored = link.send([("DUMP", it) for it in link.call("KEYS", f"{link.key.prefix}*")])
    assert "s3cr3t" not in f"{log} {stored} {findings(watched)}"


def test_the_coordinators_log_has_fields(watched, receiver):
    run = watched.client.submit(flow("ops")).id

    def lines():
        found = map(json.loads, watched.log(watched.processes[0]).splitlines())
        names = "workflow", "task", "attempt", "status", "destination"
        return [[it.get(name) for name in names] for it in found if it.get("run") == run]

    wait_until(lambda: len(lines()) == 3, "three lines")
    assert sorted(lines(), key=str) == [
        ["nightly", "load", 1, None, None],
        ["nightly", None, None, "failed", None],
        ["nightly", None, None, None, "ops"],
    ]


def test_a_foreground_run_sends_only_what_no_service_would(watched, receiver, environment):
    own = receiver.destinations("mine")
    environment(own | {"DAGEXEC_NOTIFY_OPS": own["DAGEXEC_NOTIFY_MINE"]})
    run = watched.client.run(flow("[ops, mine]")).id
    assert len(receiver.wait_for("ops", run)) == len(receiver.wait_for("mine", run)) == 1
    assert "mine" not in watched.store.signals.outboxes()


def test_a_run_on_threads_sends_its_own_and_logs_no_url(receiver, environment, caplog):
    environment(receiver.destinations("ops", "hung"))
    caplog.set_level(logging.DEBUG)
    run = Workflow("here", notify=["ops", "unset"])
    run.add("divide", lambda: 1 / 0)
    [notice] = receiver.wait_for("ops", run.run().id)
    assert "divide: ZeroDivisionError: division by zero" in notice["message"]
    assert "not sent, since DAGEXEC_NOTIFY_UNSET is not set" in caplog.text
    assert "s3cr3t" not in caplog.text


def test_a_plain_address_is_a_webhook(receiver, environment):
    environment({"DAGEXEC_NOTIFY_OPS": f"http://127.0.0.1:{receiver.server_port}/ops/x?method=a+b"})
    assert receiver.wait_for("ops", flow("ops").run().id)[0]["title"] == "nightly failed"
    assert (
        _as_webhook("https://me:pw@hooks.test/a?k=1&j=2") == "jsons://me:pw@hooks.test/a?-k=1&-j=2"
    )


def test_a_scheduled_runs_message_says_which_time_it_was_for(watched, receiver):
    watched.client.register(flow("ops", name="yearly", more="schedule: '@yearly'"))
    try:
        watched.client.backfill("yearly", "2020-01-01", "2020-01-01")
        [notice] = receiver.wait_for("ops", "yearly failed")
    finally:
        watched.client.unregister("yearly")
    assert "Scheduled for: 2020-01-01T00:00:00+00:00" in notice["message"]


def test_a_local_command_does_not_exit_before_it_has_sent(receiver, tmp_path):
    with User(tmp_path, receiver.destinations("ops")) as user:
        user.write("flow.yaml", "notify: ops\ntasks: {a: {run: 'false'}}")
        assert "notifies ops (DAGEXEC_NOTIFY_OPS) on: failed" in user.run("check flow.yaml").stdout
        run = user.json("run flow.yaml", status=1)["run"]
    assert len(receiver.notices("ops", run)) == 1


def test_retries_back_off_and_end():
    ages = [0.0]
    while delay := retry_delay(ages[-1]):
        ages.append(ages[-1] + delay)
    assert ages[:6] == [0, 1, 2, 4, 8, 16]
    assert 86400 < ages[-1] <= 86700
    assert len(ages) < 300


@pytest.mark.parametrize(
    "text",
    ["x@here", "<https://a.test|b>", "<@U12>", "<@&1>", "hi @bob", "[a](b)", "a\nb", "\x1b[1m"],
)
def test_markup_is_made_harmless(text):
    assert text not in as_plain_text(text)


@pytest.mark.parametrize(("query", "seconds"), [("", 15), ("?rto=2", 2)])
def test_a_destination_has_time_to_answer(query, seconds):
    [server] = _load("VARIABLE", f"json://127.0.0.1/{query}")
    assert server.request_timeout[1] == seconds


def test_ordinary_text_is_left():
    assert as_plain_text(text := "bob@example.com: rows[3] < 5 & café") == text
