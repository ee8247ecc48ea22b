"""What a run costs Redis, and so every other run, does not multiply with its size."""

import json

from dagexec import Retry, Workflow
from tests.isolation import tasks
from tests.isolation.site import KB, MB, PATIENCE, single, until


def traffic(growth):
    return growth["total_net_input_bytes"] + growth["total_net_output_bytes"]


def test_an_argument_that_items_share_is_not_copied_for_each(site):
    flow = single(tasks.length, for_each=range(300), args={"data": "x" * 120 * KB})
    with site.measuring() as growth:
        run = site.client.submit(flow)
        site.assert_serves()
        assert run.wait(PATIENCE)["task"].value == [120 * KB] * 300
    assert traffic(growth) < 6 * MB  # A copy for each item would be 35 MB, each way.


def test_a_list_that_items_share_is_not_copied_for_each(site):
    flow = Workflow()
    flow.add("texts", tasks.text, for_each=range(400), args={"size": 200})
    flow.add("lengths", tasks.length, for_each=range(400), inputs={"data": "texts"})
    with site.measuring() as growth:
        run = site.client.submit(flow)
        site.assert_serves()
        assert run.wait(PATIENCE)["lengths"].value == [400] * 400
    assert traffic(growth) < 6 * MB  # A copy for each item would be 31 MB, each way.


def test_small_values_are_not_copied_for_each_of_many_tasks(site):
    flow = Workflow()
    args = {f"data{n}": str(n) * 1900 for n in range(10)}
    flow.add("items", tasks.total_length, for_each=range(500), args=args)
    inputs = {name: flow.add(name, tasks.same, args={"value": it}) for name, it in args.items()}
    for number in range(500):
        flow.add(f"t{number}", tasks.total_length, inputs=inputs)
    with site.measuring() as growth:
        result = site.finish(flow)
    assert [*result["items"].value, result["t0"].value, result["t499"].value] == [19_000] * 502
    assert traffic(growth) < 6 * MB  # A copy for each would be 18 MB, each way.


def test_items_run_although_a_copy_of_their_argument_for_each_would_not_fit(site):
    site.redis.config_set("maxmemory", site.used_memory() + 20 * MB)
    run = site.client.submit(single(tasks.length, for_each=range(40), args={"data": "x" * MB}))
    site.assert_serves()
    assert run.wait(PATIENCE)["task"].value == [MB] * 40


def test_a_run_has_at_most_ten_thousand_lock_requests_in_line(site):
    pools = {"pools": {"api": 1}}
    holder = site.start_gated(pools, uses=["api"])
    flow = Workflow(**pools)
    for number in range(12_000):
        flow.add(f"t{number}", tasks.nothing, uses=["api"])
    run = site.client.submit(flow)
    until(lambda: run.info().is_live, "the run to be adopted")
    site.assert_serves()
    (requests,) = json.loads(site.command("locks", "--json").stdout).values()
    assert 0 < sum(request["run"] == run.id for request in requests) <= 10_000
    run.cancel()
    assert run.wait(PATIENCE).counts["cancelled"] == 12_000
    site.assert_succeeds_at_first_attempt(holder)


def test_reading_one_ancestors_value_does_not_read_the_run(site):
    flow = Workflow()
    flow.add("first", tasks.same, args={"value": "wanted"})
    flow.add("many", tasks.nothing, for_each=range(5000))
    flow.add("task", tasks.look_back, args=site.args, needs=["first", "many"])
    # Keeps the run from ending, and so from writing its last records, while Redis is measured.
    flow.add("last", tasks.nothing, needs=["task"], queue="unserved")
    run = site.client.submit(flow)
    site.await_start(run)
    site.assert_serves()
    with site.measuring() as growth:
        site.let_go(run)
        until((site.folder / "looked").exists, "the task to read a value")
    assert growth["total_net_output_bytes"] < 50 * KB
    until(lambda: run.result()["task"].value == "wanted", "its outcome")
    run.cancel()
    run.wait(PATIENCE)


def test_what_a_log_writes_to_disk_grows_in_step_with_it(site):
    def bytes_written(pieces):
        """One attempt's output is stored a few times a second, so many attempts are quicker."""
        # A command, since each retry of a function would cost a new runner.
        chatter = f"echo line $DAGEXEC_ATTEMPT; test $DAGEXEC_ATTEMPT = {pieces}"
        flow = Workflow().then("task", run=chatter, retry=Retry.fixed(pieces, 0))
        with site.measuring() as growth:
            run = site.client.submit(flow)
            site.assert_serves()
            run.wait(PATIENCE).raise_for_status()
        lines = [line for line in run.logs("task").splitlines() if line.startswith("line")]
        assert lines == [f"line {number + 1}" for number in range(pieces)]
        return growth["aof_current_size"]

    assert bytes_written(pieces=600) < 7 * bytes_written(pieces=100)


def test_a_queue_for_each_item_costs_other_steps_nothing(site):
    def commands_for_steps(queues):
        flow = Workflow(mode="eager")
        flow.add("spread", tasks.nothing, for_each=range(queues), queue="q{item}")
        flow.then("task", tasks.gated, args=site.args, needs=[])
        for step in range(30):
            flow.then(f"step{step}", tasks.noted, args=site.args)
        run = site.client.submit(flow)
        site.await_start(run)
        site.assert_serves()
        with site.measuring() as growth:
            site.let_go(run)
            site.await_start(run, "step29")
        run.cancel()
        assert run.wait(PATIENCE).status == "cancelled"
        return growth["total_commands_processed"]

    # To look at each queue once in each step would take 30,000 more.
    assert commands_for_steps(queues=1000) < commands_for_steps(queues=1) + 5000


def test_a_spawned_task_fans_out_over_an_ancestors_long_list(anywhere):
    flow = Workflow()
    flow.add("numbers", tasks.same, args={"value": list(range(1000, 1100))})
    flow.add("parent", tasks.spawn_over, args={"ancestor": "numbers"}, needs=["numbers"])
    result = anywhere.finish(flow).raise_for_status()
    assert result["parent/each"].value == list(range(2000, 2200, 2))
