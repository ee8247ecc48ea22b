"""Small stored values are fetched many at a time, since each request costs a round trip."""

from types import SimpleNamespace

from dagexec.backends.process.small_inputs import add_small_inputs
from dagexec.errors import UnreadableRun
from dagexec.model.events import Outcome
from dagexec.model.specs import Cache, TaskSpec
from dagexec.runtime.task_view import view_of
from dagexec.scheduler.state import initial_state
from dagexec.service.read_ahead import ReadAhead
from tests.scheduler.driver import task
from tests.scheduler.workflows import graph_of


class Store:
    def __init__(self, lacking=None):
        self.requests, self._lacking = [], lacking

    def __call__(self, keys):
        self.requests.append(keys)
        if self._lacking in keys:
            raise UnreadableRun("a value is missing")
        return [key.partition(":")[0].encode() for key in keys]


def taking(inputs, **options):
    return SimpleNamespace(inputs=inputs, spec=TaskSpec(**options))


def results(store, size):
    state = initial_state(graph_of([task(f"t{it}") for it in range(size)]), store)
    for node in state.nodes:
        node.phase, node.outcome = "succeeded", Outcome(node.index, 1, 0, 0, f"{node.index}:300")
    reader = ReadAhead(state)
    return lambda index: reader.read(view_of(state, state.nodes[index]))


def test_a_batch_gets_its_small_inputs_in_one_request():
    store, others = Store(), {"large": "3:99999", "stored": "@4:300", "long list": "[5:3000"}
    cached = taking({"one": "6:300"}, cache=Cache())
    batch = [taking({"one": "1:300", **others}), taking({"all": [b"0", "2:300", None]}), cached]

    add_small_inputs(batch, store)

    assert store.requests == [["1:300", "2:300"]]
    assert [it.inputs for it in batch] == [
        {"one": b"1", **others},
        {"all": [b"0", b"2", None]},
        {"one": "6:300"},
    ]


def test_a_missing_input_is_left_for_its_own_attempt_to_find():
    batch = [taking({"one": "1:300"}), taking({"one": "2:300"})]
    add_small_inputs(batch, Store(lacking="2:300"))
    assert [it.inputs["one"] for it in batch] == ["1:300", "2:300"]


def test_results_that_are_read_in_order_take_few_requests():
    read = results(store := Store(), 1000)
    assert list(map(read, range(1000))) == list(range(1000))
    assert len(store.requests) < 10


def test_one_result_is_fetched_alone():
    read = results(store := Store(), 1000)
    assert (read(900), read(400)) == (900, 400)
    assert store.requests == [["900:300"], ["400:300"]]


def test_a_missing_value_spoils_no_other_result():
    read = results(Store(lacking="9:300"), 10)
    assert list(map(read, range(9))) == list(range(9))
