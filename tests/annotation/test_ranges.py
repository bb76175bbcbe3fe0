import asyncio
import contextlib
import inspect
import pickle
import threading
import weakref

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import torch_nvtx
from support.models import Layer, assert_probes_pair, inputs, probe, probed


def test_a_block_gets_a_gradient_range_with_its_id(record):
    with record() as trace:
        with torch_nvtx.range("outer"):
            x = probe(inputs(grad=True), "a")
            with torch_nvtx.range("inner"):
                x = probe(x, "b")
        probe(x, "c").sum().backward()
    assert probed(trace, "backward") == {"a": [["outer"]], "b": [["outer", "inner"]], "c": [[]]}
    assert trace.names("Gradient") == ["outer", "inner"]
    assert trace.one("", "outer").payload != trace.one("", "inner").payload
    assert_probes_pair(trace)


def test_options_reach_the_profiler(record):
    options = {"color": "red", "category": "io", "payload": -2.5}
    names = {"domain": "mine", "grad_message": "back", "grad_domain": "theirs"}
    with record() as trace:
        with torch_nvtx.range("work", **options, **names):
            y = inputs(grad=True).exp()
        y.sum().backward()
    forward, backward = trace.ranges("mine")[0], trace.one("theirs", "back")
    assert (forward.details["color"], forward.details["category_name"]) == (0xFFFF0000, "io")
    assert backward.details["category_name"] == "backward"
    assert backward.payload == forward.payload
    pairing, mark = trace.marks("mine")
    assert (pairing.payload, pairing.details["category_name"]) == (forward.payload, "forward")
    assert (mark.payload, trace.around(mark)) == (-2.5, [forward])


def test_without_grad_the_payload_is_the_users(record):
    with record() as trace:
        with torch_nvtx.range("plain", grad=False, payload=2**64 - 1):
            y = inputs(grad=True).exp()
        with torch_nvtx.range("off", enabled=False):
            y = y.exp()
        y.sum().backward()
    assert [(e.name, e.payload) for e in trace.events] == [("plain", 2**64 - 1)]


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: torch_nvtx.range("batch {} of {total}", 1, total=9), "batch 1 of 9"),
        (lambda: torch_nvtx.range("{braces} stay"), "{braces} stay"),
        (lambda: torch_nvtx.annotate("{0} stays", "blue"), "{0} stays"),
        (lambda: torch_nvtx.range('层 🔥 "é"\\\n'), '层 🔥 "é"\\\n'),
        (lambda: torch_nvtx.range("nul\0 lone\ud800"), "nul\\x00 lone\\ud800"),
        (lambda: torch_nvtx.range("x" * 400_000), "x" * 400_000),
    ],
    ids=["formatted", "braces", "annotate", "unicode", "unencodable", "long"],
)
def test_messages(record, make, name):
    with record() as trace, make():
        pass
    assert trace.names("") == [name]


def test_messages_past_the_allowance_of_registered_strings(record):
    with record() as trace:
        for index in range(5000):
            with torch_nvtx.range(f"batch {index}", domain="many"):
                pass
    assert trace.names("many") == [f"batch {index}" for index in range(5000)]


def test_decorators_keep_names_and_signatures(record):
    class Thing:
        @torch_nvtx.annotate()
        def method(self, x, *, y=2):
            """Words."""
            return x + y

        @torch_nvtx.annotate
        @classmethod
        def made(cls):
            return cls

        @torch_nvtx.range("named")
        @staticmethod
        def static():
            return 7

    with record() as trace:
        assert (Thing().method(1), Thing.made(), Thing().static()) == (3, Thing, 7)
    assert trace.names("") == [Thing.method.__qualname__, Thing.made.__qualname__, "named"]
    assert (str(inspect.signature(Thing.method)), Thing.method.__doc__) == (
        "(self, x, *, y=2)",
        "Words.",
    )


def test_one_object_serves_recursion_threads_and_pickle(record):
    shared = pickle.loads(pickle.dumps(torch_nvtx.range("shared")))
    barrier = threading.Barrier(3)

    @shared
    def descend(depth):
        return descend(depth - 1) if depth else barrier.wait()

    with record() as trace:
        threads = [threading.Thread(target=descend, args=(2,)) for _ in range(3)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert sorted(len(trace.around(event)) for event in trace.events) == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert len({event.payload for event in trace.events}) == 9


def test_a_generator_has_one_range_per_resumption_and_one_id(record):
    @torch_nvtx.annotate("generator")
    def generate(x):
        factor = yield probe(x, "first")
        try:
            yield probe(x * factor, "second")
        except KeyError:
            return "caught"

    with record() as trace:
        generator = generate(inputs(grad=True))
        total = probe(next(generator), "between") + generator.send(2)
        with pytest.raises(StopIteration, match="caught"):
            generator.throw(KeyError())
        total.sum().backward()
    assert inspect.isgeneratorfunction(generate)
    assert len(trace.ranges("")) == 3
    assert len({event.payload for event in trace.ranges()}) == 1
    assert probed(trace, "backward")["between"] == [[]]
    assert_probes_pair(trace)


def test_a_paused_generator_keeps_no_tensor_alive():
    @torch_nvtx.annotate()
    def generate():
        yield torch.ones(1)

    generator = generate()
    reference = weakref.ref(next(generator))
    assert reference() is None


def test_coroutines_and_async_generators_do_not_claim_each_other(record):
    @torch_nvtx.annotate("stream")
    async def stream(x):
        for _ in range(2):
            await asyncio.sleep(0)
            yield probe(x, "streamed")

    @torch_nvtx.annotate("task")
    async def task(x):
        await asyncio.sleep(0)
        return probe(x, "task")

    async def collect(x):
        return sum([item async for item in stream(x)])

    async def main(x):
        return sum(await asyncio.gather(task(x), collect(x), task(x)))

    with record() as trace:
        asyncio.run(main(inputs(grad=True))).sum().backward()
    assert probed(trace, "backward") == {"streamed": [["stream"]] * 2, "task": [["task"]] * 2}
    assert len({event.payload for event in trace.ranges("")}) == 3
    assert_probes_pair(trace)


def test_blocks_that_close_out_of_order_close_themselves(record):
    async def task(name, pauses):
        with torch_nvtx.range(name):
            for _ in range(pauses):
                await asyncio.sleep(0)
        torch_nvtx.mark(f"after {name}")

    async def main():
        await asyncio.gather(task("short", 1), task("long", 3))

    with record() as trace, pytest.warns(RuntimeWarning, match="'short' was open across an await"):
        asyncio.run(main())
    assert trace.path(trace.one("", "after short")) == ["long"]
    assert trace.path(trace.one("", "after long")) == []
    assert len({event.payload for event in trace.ranges("", "long")}) == 1


@contextlib.contextmanager
def pushed():
    torch_nvtx.range_push("x")
    yield
    torch_nvtx.range_pop()


@contextlib.contextmanager
def marked():
    x, context = torch_nvtx.start(inputs(), "x")
    yield
    torch_nvtx.end(x, context)


@pytest.mark.parametrize("block", [lambda: torch_nvtx.range("x"), pushed, marked])
@pytest.mark.parametrize("is_across", [False, True])
def test_only_a_range_across_an_await_warns(recwarn, block, is_across):
    async def task():
        await asyncio.sleep(0)
        with block():
            inputs(grad=True).exp().sum().backward()
            if is_across:
                await asyncio.sleep(0)

    with block():
        asyncio.run(task())
    assert [warning.filename for warning in recwarn] == [__file__] * is_across


def test_colours_tell_the_phases_apart_unless_the_user_chose_one(record):
    model, colors = Layer(), {}
    with record() as trace, torch_nvtx.instrument(model), torch_nvtx.range("mine", color="red"):
        checkpoint(model, inputs(grad=True), use_reentrant=True).sum().backward()
    for event in trace.ranges():
        colors.setdefault(event.name, {})[event.domain] = event.details["color"]
    assert colors == {
        "Layer": {"Forward": 0xFF56B4E9, "Recompute": 0xFFCC79A7, "Gradient": 0xFFE69F00},
        "mine": {"": 0xFFFF0000, "Gradient": 0xFFFF0000},
    }


def test_an_exception_closes_the_range(record):
    with record() as trace:
        with pytest.raises(ZeroDivisionError), torch_nvtx.range("fails"):
            _ = 1 / 0
        torch_nvtx.mark("after")
    assert trace.path(trace.one("", "after")) == []


def test_the_functions_of_torch_cuda_nvtx(record):
    with record() as trace:
        torch_nvtx.range_push("pushed")
        y = inputs(grad=True).exp()
        started = torch_nvtx.range_start("started", payload=5)
        torch_nvtx.mark("instant")
        torch_nvtx.range_pop()
        thread = threading.Thread(target=torch_nvtx.range_end, args=(started,))
        thread.start()
        thread.join()
        y.sum().backward()
    kinds = [(event.name, event.kind) for event in trace.events]
    assert kinds == [("pushed", "pushed"), ("started", "started"), ("instant", "mark")]
    assert trace.one("", "started").end > trace.one("", "pushed").end


def test_an_extra_pop_harms_no_other_range(record):
    with record() as trace, torch_nvtx.range("safe"):
        with pytest.warns(RuntimeWarning, match="range_pop"):
            torch_nvtx.range_pop()
        torch_nvtx.mark("inside")
    assert trace.path(trace.one("", "inside")) == ["safe"]


def test_other_libraries_ranges_reach_the_recorder(record):
    import nvtx

    with record() as trace, nvtx.annotate("theirs", domain="Forward"), torch_nvtx.range("ours"):
        pass
    assert trace.path(trace.one("", "ours")) == ["theirs"]


def test_a_block_is_entered_in_every_way_that_python_allows(record):
    block = torch_nvtx.range("x", color="red")
    with record() as trace:
        with contextlib.ExitStack() as stack:
            assert stack.enter_context(block) is block
        enter, leave = block.__enter__, block.__exit__
        del block, stack
        for _ in range(2):
            enter()
            leave(None, None, None)
    assert trace.names("") == ["x"] * 3
