import threading

from dagexec.server import doctor
from dagexec.server.doctor import Checkup
from dagexec.service.doctor import Finding
from dagexec.testing.waiting import wait_until


def test_the_server_says_what_the_doctor_finds(viewer):
    checks = {it["check"]: it["status"] for it in viewer.read("/api/doctor")["checks"]}
    assert (checks["reachability"], checks["coordinators"]) == ("ok", "ok")


def test_an_examination_that_hangs_delays_no_answer_and_is_not_started_again(monkeypatch):
    monkeypatch.setattr(doctor, "_WAIT_SECONDS", 0.01)
    answered, calls = threading.Event(), []

    def examine():
        calls.append(answered.wait())
        return [Finding("storage", "ok", "fine")]

    checkup = Checkup(examine)
    assert [(it["complete"], it["ok"]) for it in (checkup.report(), checkup.report())] == [
        (False, False)
    ] * 2
    answered.set()
    wait_until(lambda: checkup.report()["ok"], "the findings")
    assert calls == [True]
