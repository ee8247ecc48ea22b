"""`undoes`, the needs that a task names, and the cleanups that `--only` keeps."""

import pytest

from dagexec import InvalidWorkflow, Workflow
from dagexec.authoring.files import read_text
from dagexec.authoring.warnings import find_warnings
from dagexec.model.cleanups import followers, named_needs
from dagexec.model.planning import only
from tests.graph.reading import fault_of, graph_of


def text_of(**tasks):
    """A workflow of commands, each given as its other keys."""
    return "tasks:\n" + "".join(f"  {name}: {{run: x, {keys}}}\n" for name, keys in tasks.items())


def by_id(graph):
    return {task.id: task for task in graph.tasks}


@pytest.mark.parametrize(
    ("keys", "undoes"),
    [("", None), ("undoes: null", None), ("undoes: []", ()), ("undoes: a", ("a",))],
)
def test_undoing_nothing_differs_from_not_saying(keys, undoes):
    text = text_of(
        a="", b="needs: a", c="needs: b, when: always", d=f"needs: b, when: always, {keys}"
    )
    assert [task.spec.undoes for task in graph_of(text).tasks[2:]] == [None, undoes]


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ("needs: deploy, undoes: deploy", "only a cleanup undoes work"),
        ("needs: deploy, undoes: []", "only a cleanup undoes work"),
        ("needs: [undo, deploy], undoes: deploy", "only a cleanup undoes work"),
        ("needs: tidy, undoes: deploy", "only a cleanup undoes work"),
        ("needs: undo, undoes: delpoy", "there is no task 'delpoy'; did you mean 'deploy'?"),
        ("needs: undo, undoes: tidy", "it does not wait for 'tidy'"),
        ("needs: deploy, when: always, undoes: last", "it does not wait for 'last'"),
    ],
)
def test_a_wrong_undoes_is_refused_with_its_line(keys, fault):
    text = text_of(
        deploy="",
        undo="needs: deploy, when: failure",
        tidy="needs: deploy, when: always",
        last=keys,
    )
    assert fault_of(text).startswith(f"flow.yaml:5: tasks.last.undoes: {fault}")


def test_undoes_is_no_default():
    assert "it belongs in a task" in fault_of("defaults: {undoes: []}\ntasks:")


def test_python_names_what_is_undone_by_handle():
    flow = Workflow()
    first = flow.add("first", print)
    flow.add("undo", print, needs=[first], when="failure")
    flow.add("restore", print, needs=["undo"], undoes=[first])
    flow.check()
    flow.add("plain", print, needs=[first], undoes=first)
    with pytest.raises(InvalidWorkflow, match=r"tasks\.plain\.undoes: only a cleanup"):
        flow.check()


def test_many_cleanups_behind_one_task_are_each_checked():
    flow, hosts = Workflow(), [f"host{n}" for n in range(5000)]
    for host in hosts:
        flow.add(host, print)
    flow.add("gate", print, needs=hosts[:-1])
    for host in hosts:
        flow.add(f"undo-{host}", print, needs=["gate"], when="failure", undoes=[host])
    with pytest.raises(InvalidWorkflow) as refusal:
        flow.check()
    assert [fault.path[1] for fault in refusal.value.faults] == ["undo-host4999"]


@pytest.mark.parametrize(
    ("keys", "named", "count"),
    [
        ("needs: [a, b]", "ab", None),
        ("needs: b, inputs: {x: a}", "b", 1),
        ("needs: [b, a], for_each: a", "ba", None),
        ("inputs: {x: a}, for_each: b", "ab", None),
    ],
)
def test_named_needs_are_told_from_implied_ones(keys, named, count):
    task = graph_of(text_of(a="", b="", c=keys)).tasks[-1]
    assert ("".join(named_needs(task)), task.spec.named_needs) == (named, count)


def test_a_follower_names_only_conditional_cleanups_and_followers():
    text = text_of(
        third="needs: [second, undo]",
        deploy="",
        undo="needs: deploy, when: incomplete",
        tidy="needs: deploy, when: always",
        second="needs: undo, inputs: {x: deploy}",
        mixed="needs: [undo, deploy]",
        after_tidy="needs: tidy",
    )
    assert followers(graph_of(text)) == {"second", "third"}


ROLLOUT = text_of(
    hosts="",
    canary="",
    roll="needs: canary, for_each: hosts",
    other="",
    undo="needs: roll, when: incomplete, undoes: [canary, roll]",
    restore="needs: undo",
    each="needs: other, for_each: roll, when: incomplete",
    tidy="needs: [other, roll], when: always",
    report="needs: other, inputs: {x: roll}, when: failure",
    after_tidy="needs: tidy",
)


def test_only_keeps_the_cleanups_of_what_runs_and_their_followers():
    tasks = by_id(only(graph_of(ROLLOUT), ["roll"]))
    assert list(tasks) == ["hosts", "canary", "roll", "undo", "restore", "each", "tidy"]
    assert tasks["tidy"].needs == tasks["each"].needs == ("roll",)


def test_a_cleanup_that_is_kept_for_what_it_undoes_watches_that():
    tasks = by_id(only(graph_of(ROLLOUT), ["canary"]))
    assert list(tasks) == ["canary", "undo", "restore"]
    assert tasks["undo"].needs == tasks["undo"].spec.undoes == ("canary",)


def test_a_kept_cleanup_still_waits_for_what_it_waited_for_through_a_dropped_task():
    tidy = by_id(only(graph_of(ROLLOUT), ["other", "canary"]))["tidy"]
    assert (tidy.needs, named_needs(tidy)) == (("other", "canary"), ("other",))


def test_a_follower_is_not_kept_without_a_step_to_follow():
    text = text_of(
        a="", b="needs: a", undo="needs: b, when: failure", step="needs: undo, undoes: a"
    )
    assert list(by_id(only(graph_of(text), ["a"]))) == ["a"]


@pytest.mark.parametrize(("wanted", "left_out"), [("other", ["each"]), ("roll", [])])
def test_a_cleanup_that_lacks_its_items_is_left_out_with_a_warning(wanted, left_out):
    builder = read_text(ROLLOUT.encode(), "flow.yaml")
    warnings = list(find_warnings(builder, only(builder.compile(), [wanted])))
    assert [it.path[1] for it in warnings if "left out" in it.message] == left_out
