import gc
import pickle
import weakref
from contextlib import nullcontext

import pytest
import torch

import torch_nvtx
from support import processes
from torch_nvtx import report, steps

LOOP = "torch_nvtx"


def captured(trace):
    (window,) = trace.ranges(LOOP, "capture")
    return [
        s.payload for s in trace.ranges(LOOP, "step") if window.start < s.start < s.end < window.end
    ]


def test_every_item_has_a_step_and_a_wait(record):
    def items():
        for item in "abc":
            torch_nvtx.mark("loading")
            yield item

    with record() as trace:
        assert [(torch_nvtx.mark("work"), item)[1] for item in steps(items())] == [*"abc"]
    assert [trace.path(mark) for mark in trace.marks("")] == [["data"], ["step"]] * 3
    assert captured(trace) == [0, 1, 2]


def test_the_window_counts_across_epochs(record):
    with record() as trace:
        loop = steps(range(3), skip=2, count=3)
        assert (len(loop), [*loop, *loop, *loop]) == (3, [0, 1, 2] * 3)
    assert [step.payload for step in trace.ranges(LOOP, "step")] == [*range(9)]
    assert captured(trace) == [2, 3, 4]


def test_it_stands_in_for_a_data_loader():
    loader = torch.utils.data.DataLoader(range(6), batch_size=2)
    with steps(loader) as loop:
        assert (loop.dataset, loop.batch_size, len(loop)) == (range(6), 2, 3)
        loop.epoch = 5
    assert loader.epoch == 5
    assert list(steps(iter("ab"))) == ["a", "b"]


def test_random_numbers_are_drawn_in_the_same_order():
    def run(wrap):
        torch.manual_seed(0)
        batches = iter(wrap(torch.utils.data.DataLoader(range(8), 4, shuffle=True)))
        return torch.rand(1).item(), len(batches), [batch.tolist() for batch in batches]

    assert run(steps) == run(lambda loader: loader)
    assert not hasattr(iter(steps(item for item in "ab")), "__len__")


def test_an_iterator_goes_on_after_an_error_if_the_iterables_own_does(record):
    with record() as trace:
        items = iter(steps(map(lambda number: 2 // number, [1, 0, 2])))  # noqa: C417
        first = next(items)
        with pytest.raises(ZeroDivisionError):
            next(items)
        assert [first, *items] == [2, 1]
    assert captured(trace) == [0, 1]


def test_copies_start_afresh(record):
    with record() as trace, torch_nvtx.Stepper("mine") as stepper:
        stepper.step()
        copies = pickle.loads(pickle.dumps((stepper, steps("ab", count=1))))
        assert list(copies[1]) == ["a", "b"]
        with copies[0]:
            copies[0].step()
    assert [step.payload for step in trace.ranges(LOOP, "mine")] == [0, 0]


@pytest.mark.parametrize("ending", ["close", "with", "collection"])
def test_ranges_close_after_a_break(record, ending):
    with record() as trace:
        loop = steps(range(9), name="train")
        iterator = iter(loop)
        next(iterator), next(iterator)
        if ending == "collection":
            del loop, iterator
            gc.collect()
        else:
            loop.close() if ending == "close" else loop.__exit__(None, None, None)
    assert trace.names(LOOP) == ["capture", "data", "train", "data", "train"]


def test_an_error_in_the_iterable_passes_through(record):
    with record(), pytest.raises(ZeroDivisionError), steps(1 / n for n in (1, 0)) as loop:
        list(loop)


def test_a_batch_is_not_kept_alive():
    for batch in steps(torch.ones(1) for _ in range(2)):
        reference = weakref.ref(batch)
        del batch
        assert reference() is None


def test_pushes_that_cross_iterations_disturb_nothing(record):
    with record() as trace:
        for index in steps(range(4), skip=1, count=2):
            torch_nvtx.range_pop() if index % 2 else torch_nvtx.range_push("two steps")
    assert (len(trace.ranges("", "two steps")), len(trace.ranges(LOOP, "step"))) == (2, 4)
    assert captured(trace) == [1, 2]


def test_stepper(record):
    with record() as trace, torch_nvtx.Stepper(skip=1, count=2) as stepper:
        for _ in range(4):
            stepper.step()
    assert (len(trace.ranges(LOOP, "step")), captured(trace)) == (4, [1, 2])


def test_nested_windows_are_one(record):
    with record() as trace, torch_nvtx.capture(), torch_nvtx.capture():
        list(steps(range(2), count=1))
    assert captured(trace) == [0, 1]


def test_cuda_is_drained_before_the_window_closes(record, monkeypatch):
    """No GPU is at hand, so torch.cuda's calls leave marks instead."""
    current = []
    for owner, name, value in [
        (torch.cuda, "is_initialized", lambda: True),
        (torch.cuda, "is_current_stream_capturing", lambda: False),
        (torch.cuda, "device_count", lambda: 2),
        (torch.cuda, "device", lambda device: nullcontext(current.append(device))),
        (torch._C, "_cuda_hasPrimaryContext", lambda device: device == 1),
        (torch.cuda, "synchronize", lambda: torch_nvtx.mark(f"drain {current[-1]}")),
        (torch.cuda.profiler, "start", lambda: torch_nvtx.mark("start")),
        (torch.cuda.profiler, "stop", lambda: torch_nvtx.mark("stop")),
    ]:
        monkeypatch.setattr(owner, name, value, raising=False)
    with record() as trace:
        for index in steps(range(4), skip=1, count=2):
            torch_nvtx.mark(str(index))
    assert [m.name for m in trace.marks("")] == [
        "0",
        "drain 1",
        "start",
        "1",
        "2",
        "drain 1",
        "stop",
        "3",
    ]
    assert trace.marks("", "drain 1")[1].start < trace.one(LOOP, "capture").end


def test_a_profiler_records_the_window_and_the_job_runs_on(profiler):
    trace = profiler.run_text(
        """
        import pathlib, torch, torch_nvtx
        model = torch_nvtx.NvtxModule(torch.nn.Linear(2, 2), "model")
        for batch in torch_nvtx.steps(torch.ones(9, 2), skip=2, count=3):
            model(batch).sum().backward()
        pathlib.Path("finished").touch()
        """,
        windowed=True,
    )
    assert [step.payload for step in trace.ranges(LOOP, "step")] == [2, 3, 4]
    assert (profiler.folder / "finished").exists()
    result = report.read(profiler.output)
    assert (result.steps, [row.name for row in result.rows]) == (3, ["data", "step", "model"])
    assert (result.rows[2].backward.calls, result.rows[2].module_class) == (3, "Linear")


RANKS = """
    import os, pathlib, sys, time, torch_nvtx
    rank, dies = int(os.environ["RANK"]), "dies" in sys.argv
    done = pathlib.Path("first is done")
    for index in torch_nvtx.steps(range(6), skip=1, count=3):
        with torch_nvtx.range("work"):
            while rank == 1 and index == 0 and not done.exists():
                time.sleep(0.01)
            if rank == 1 and index == 3 and dies:
                os._exit(0)
            time.sleep(0.05 * rank)
    done.touch()
    time.sleep(3)
    torch_nvtx.mark("too late")
"""


@pytest.mark.parametrize("second_rank", ["is slow", "dies"])
def test_the_last_rank_ends_the_capture(nsys, tmp_path, second_rank):
    profiler = processes.Profiler(nsys, tmp_path)
    script = processes.script(tmp_path, RANKS)
    trace = profiler.run(*processes.torchrun(2), script, second_rank, windowed=True)
    assert trace.marks("", "too late") == []
    ranks = report.read(profiler.output).ranks
    assert [rank.rank for rank in ranks] == [0, 1]
    # nsys may lose the last events of a process that dies.
    assert [rank.steps for rank in ranks] in (
        [[3, 0], [3, 1], [3, 2]] if second_rank == "dies" else [[3, 3]]
    )
