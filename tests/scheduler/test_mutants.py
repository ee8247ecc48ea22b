"""The random runs are only worth something if they notice broken code.

Each search starts from a seed that once caught its mutant, which only saves time.
"""

import pytest

from dagexec.errors import IllegalTransition
from tests.scheduler.fleet_world import FleetWorld
from tests.scheduler.local_world import LocalWorld, RestartingWorld, StallingWorld
from tests.scheduler.mutating import mutate
from tests.scheduler.sizes import all_lua
from tests.scheduler.world import live_through

MOVES = "scheduler.transitions:Transitions."
EVENTS = "scheduler.scheduler:Scheduler."
NEEDS = "scheduler.prerequisites:Prerequisites."
PLACES = "scheduler.admission:Admission."
FREE_PLACE = "node.is_item and self._admission.deactivate(node)"
OUTCOMES = "scheduler.outcomes:"
RULES = "scheduler.rules:"
REVIEW = "scheduler.reopening:_Review."

# fmt: off
MUTANTS = {
    "no wave barrier": (6, MOVES + "_decide", "node.wave <= state.wave", "True"),
    "one prerequisite is enough":
        (1, NEEDS + "tell_dependants", "if not child.waiting:", "if True:"),
    "a failure blocks nothing": (14, NEEDS + "inherit", "blocks = ", "blocks = False and "),
    "no limit on items": (0, RULES + "_lacks_a_place", "active >=", "active >"),
    "a freed place is not passed on": (0, PLACES + "deactivate", "is not None", "is ..."),
    "a retry gives up its place":
        (47, MOVES + "delay", "self._end_", FREE_PLACE + "; self._end_"),
    "no limit on lock requests": (47, RULES + "_may_request_locks", "< MOST_LOCK", "<= MOST_LOCK"),
    "a paired fan-out ends before its source":
        (136, NEEDS + "wait_for_source", "node.follows is None", "True"),
    "a paired fan-out hides a failure":
        (151, NEEDS + "wait_for_source", "self.inherit(source, node)", "pass"),
    "a halt stops cleanups": (6, RULES + "_survives_halt", "is_due or", ""),
    "an interruption alarms nobody":
        (16, RULES + "is_failure_for_cleanups", "node.has_begun", "False"),
    "a further step always runs": (0, RULES + "_is_needed", "_has_gone_well(", "("),
    "a rollback spares nothing":
        (29, "scheduler.rollbacks:spare_untouched", "if item.has_begun", ""),
    "a rollback is given values":
        (27, "scheduler.expansion:add_items", "item_of(state, each)", "state.value(each)"),
    "a halt withdraws nothing": (5, MOVES + "halt", "self.withdraw()", "pass"),
    "jitter depends on the process":
        (46, OUTCOMES + "_delay_before_next", "{seed}", "{id(moves)}"),
    "a lost lane is ignored": (0, EVENTS + "_on_lost", "for node in lost:", "for node in ():"),
    "one failure too many is allowed":
        (4, RULES + "has_too_many_failures", "> allowed", "> allowed + 1"),
    "retry repeats successes":
        (0, REVIEW + "_must_start_over", "not node.is_complete", "not node.was_not_needed"),
    "retry keeps stale successes":
        (0, REVIEW + "_must_start_over", "not parent.settled and", "False and"),
    "retry keeps what was undone": (18, REVIEW + "__init__", "if has_work", "if False"),
    "a count of prerequisites is not stored":
        (0, NEEDS + "tell_dependants", "state.changed.add(index)", "pass"),
    "a count of members is not stored":
        (0, "scheduler.state:RunState.expansion_of", "self.changed.add(member.member_of)", "pass"),
    "merging loses earlier attempts": (0, "records.pages:_unsaved", "if replaces_page", "if False"),
    "a reader keeps old pages":
        (0, "records.reader:StoredState.catch_up", "self.nodes.forget(page)", "pass"),
}
TIMEOUT_MUTANTS = {
    "a timeout alarms nobody": (0, RULES + "is_failure_for_cleanups", '"timed_out"', "..."),
    "a timeout before any start alarms nobody": (0, RULES + "_survives_halt", "or is_alert", ""),
    "an alert runs without the run's locks": (72, MOVES + "halt", "or not state.released", ""),
}
CONTROL_FLOW_MUTANTS = {
    "a condition is ignored": (0, RULES + "_reason_not_to_run", "not holds(", "holds("),
    "a skip is not passed on":
        (10, "scheduler.expansion:inherit_skip", 'when == "success"', "False"),
    "no_failure is skipped too":
        (27, "scheduler.expansion:inherit_skip", '== "success"', 'in ("success", "no_failure")'),
    "retry repeats a skip":
        (3, REVIEW + "_must_start_over", "is_complete", "is_complete or node.skip_reason"),
    "a batch begins early": (4, RULES + "_reason_to_wait_for_batch", "index >=", "index >"),
    "a batch begins after a failure":
        (4, RULES + "_reason_to_wait_for_batch", 'return "passed over"', "pass"),
    "a sub-workflow gives up its place": (3, MOVES + "_expand", "body is None:", "True:"),
    "a sub-workflow keeps its locks":
        (3, MOVES + "_end_lock_request", "self.commands.releases.append(node.index)", "pass"),
    "a sub-workflow's params are the run's":
        (277, "scheduler.conditions:_bound", "params_in(state, scope)", "state.settings.params"),
    "a poll does not wait": (1, OUTCOMES + "after_attempt", "if delay:", "if False:"),
    "a poll never times out": (26, OUTCOMES + "_delay_of_a_wait", "poll.timeout or float", "float"),
    "every timeout is retried":
        (296, OUTCOMES + "_delay_before_next", "if listed and", "if False and"),
    "a stale answer counts": (10, EVENTS + "_on_answered", "== answer.attempt", ""),
    "timers are not read back":
        (6, "scheduler.timers:TaskTimers.set", "= node.past.retry_at = at", "= at"),
    "a rate is not kept": (9, "scheduler.rates:take_start", "- tolerance > now", "- 1 > now"),
    "a start admits nobody": (5, EVENTS + "_on_claimed", "if state.has_rates", "if False"),
}
RESTART_MUTANTS = {
    "a sub-workflow's locks outlive a restart":
        (8, EVENTS + "_on_restarted", "node.fence = None", "pass"),
    "tasks run while their sub-workflow lacks its locks":
        (33, MOVES + "may_ask", "not state.lock_holders or", "True or"),
}
LUA_MUTANTS = {
    "a repeated turn counts": (0, "if turn == state.turn then return", "if false then return"),
    "a revoked lane is heard": (0, "if turn > 1 then return", "if false then return"),
    "no gate": (5, "tonumber(f[2]) <= tonumber(f[3])", "true"),
    "no cap": (7, "about.busy - was_busy < about.cap", "true"),
    "a withdrawal leaves the offers": (10, "redis.call('UNLINK', key.ready(run))", ""),
    "a former owner commits": (0, "if owner ~= me or ", "if "),
    "a run's end drops a later retry": (21, "if is_retried then", "if false then"),
    "a lane keeps its locks": (0, "drop_request(state.run, state.request)", ""),
    "a lapsed grant is used": (6, "status.state == 'granted' and status.fence == fence", "true"),
}
CONTROL_FLOW_LUA_MUTANTS = {
    "a claim ignores its rate": (5, "is_granted and rates and take_start(rates)", "false"),
    "a sub-workflow's release is ignored":
        (3, "drop_request(run, request_id(run, task)) end", "end"),
    "a withdrawal takes a sub-workflow's locks":
        (8, "or (status.state == 'granted' and encloses(id))", ""),
}
# fmt: on


def search(kind, store, first, **options):
    """Raises what the first seed that fails does."""
    for seed in range(first, first + 1000):
        live_through(kind, store, seed, **options)


@pytest.mark.parametrize("fault", MUTANTS | TIMEOUT_MUTANTS)
def test_random_runs_notice(sqlite_store, monkeypatch, fault):
    first, *change = (MUTANTS | TIMEOUT_MUTANTS)[fault]
    mutate(monkeypatch, *change)
    with pytest.raises((AssertionError, IllegalTransition)):
        search(LocalWorld if fault in MUTANTS else StallingWorld, sqlite_store, first)


@pytest.mark.parametrize("fault", CONTROL_FLOW_MUTANTS | RESTART_MUTANTS)
def test_random_runs_with_control_flow_notice(sqlite_store, monkeypatch, fault):
    first, *change = (CONTROL_FLOW_MUTANTS | RESTART_MUTANTS)[fault]
    kind = RestartingWorld if fault in RESTART_MUTANTS else LocalWorld
    mutate(monkeypatch, *change)
    with pytest.raises((AssertionError, IllegalTransition)):
        search(kind, sqlite_store, first, control_flow=True)


@pytest.mark.parametrize("fault", LUA_MUTANTS | CONTROL_FLOW_LUA_MUTANTS)
def test_random_runs_notice_in_a_script(redis_store, monkeypatch, fault):
    first, right, wrong = (LUA_MUTANTS | CONTROL_FLOW_LUA_MUTANTS)[fault]
    assert right in all_lua(), "a script has changed, and its mutant must follow"
    monkeypatch.setattr(FleetWorld, "LUA_EDITS", {right: wrong})
    with pytest.raises((AssertionError, IllegalTransition)):
        search(FleetWorld, redis_store, first, control_flow=fault in CONTROL_FLOW_LUA_MUTANTS)
