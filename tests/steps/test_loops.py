"""Loops that people really write, under `torch-nvtx profile`."""

import re
import textwrap

import pytest

from support import ROOT, processes
from support.injection import as_command
from support.isolation import isolated
from support.reports import assert_adds_up, named, noted
from torch_nvtx import report
from torch_nvtx._wire import verdicts

MODEL = """
import threading, time, torch, torch_nvtx
from torch import nn
from torch.cuda import nvtx
model, x = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), torch.ones(2)
def backward(): model(x).sum().backward()
"""
OPTIMIZER = "optimizer = torch.optim.SGD(model.parameters(), 0.01)\n"
_isolated = pytest.fixture(autouse=True)(isolated)
WINDOW = "--skip", 2, "--steps", 4


def profile(profiler, text, options=WINDOW, head=MODEL + OPTIMIZER):
    """nsys needs a process of its own. The recorder is attached to this one."""
    source = head + textwrap.dedent(text)
    if profiler.nsys:
        path = profiler.profile(*options, "python", processes.script(profiler.folder, source))
        assert "torch_nvtx: " not in profiler.done.stderr
    else:
        names = [
            {"--steps": "count"}.get(flag, flag[2:].replace("-", "_")) for flag in options[::2]
        ]
        with as_command(profiler.folder, **dict(zip(names, options[1::2], strict=True))) as run:
            exec(source, {"__name__": "script"})
        path = run.path
    assert_adds_up(result := report.read(path))
    profiler.path = path
    return result


def kinds(result):
    return {kind.name: kind.steps for kind in result.kinds}


def path(result, name):
    rows, row, names = {row.id: row for row in result.rows}, named(result, name), []
    while (row := rows.get(row.parent)) is not None:
        names.insert(0, row.name)
    return names


def is_in_a_step(result, name):
    steps = {row.id for row in result.rows if row.name == "step"}
    return any(row.name == name and row.parent in steps for row in result.rows)


def test_optimizers_together_with_evaluation_in_between(profiler):
    text = """
        other = torch.optim.Adam(model[1].parameters())
        for step in range(9):
            if step == 4:
                with torch.no_grad(): [model.eval()(x) for _ in range(7)]
                with nvtx.range("save"): pass
                model.train()
            optimizer.zero_grad()
            backward(), backward(), optimizer.step(), other.step()
    """
    result = profile(profiler, text)
    assert (result.steps, kinds(result)) == (4, {"train": 4, "eval": 7})
    training = report.read(profiler.path, kind="train")
    calls = [named(training, name).forward.calls for name in ("step", "Sequential", "optimizer")]
    assert calls == [4, 8, 8]
    assert not is_in_a_step(result, "save")
    assert not noted(result, "incomplete")
    assert "train: CPU ms per step, from 4 steps" in str(result)


def test_a_gans_turns_and_its_own_ranges(profiler):
    text = """
        critic = nn.Linear(2, 1)
        other = torch.optim.SGD(critic.parameters(), 0.01)
        for _ in range(5):
            with nvtx.range("iteration"):
                fake = model(x)
                critic(fake.detach()).backward(), other.step()
                critic(fake).backward(), optimizer.step()
    """
    result = profile(profiler, text)
    assert (result.steps, kinds(result)) == (4, {"train": 2, "train#2": 2})
    first, second = (report.read(profiler.path, kind=kind) for kind in ("train", "train#2"))
    for turn, phases in [(first, (True, False)), (second, (False, True))]:
        generator = named(turn, "Sequential")
        assert (bool(generator.forward), bool(generator.backward)) == phases
        assert path(turn, "Sequential") == ["step", "iteration"]


def test_an_optimizer_inside_backward(recorder):
    text = """
        for weight in model.parameters():
            own = torch.optim.SGD([weight], 0.01)
            weight.register_post_accumulate_grad_hook(lambda _, own=own: own.step())
        [backward() for _ in range(8)]
    """
    result = profile(recorder, text, head=MODEL)
    rows = [row for row in result.rows if row.name == "optimizer"]
    assert (kinds(result), sum(row.backward.calls for row in rows)) == ({"train": 4}, 16)
    assert all(row.split.other_ns == row.backward.cpu_ns for row in rows)


def test_a_step_that_the_scaler_skips_is_a_step_of_its_own(recorder):
    text = """
        scaler = torch.amp.GradScaler("cpu")
        for step in range(8):
            optimizer.zero_grad()
            scaler.scale(model(x).sum() / (step % 2)).backward()
            scaler.step(optimizer), scaler.update()
    """
    assert named(profile(recorder, text), "Sequential").forward.calls == 4


@pytest.mark.parametrize("calls", [7, 9])
def test_a_dry_run_does_not_use_up_the_window(profiler, calls):
    head = f"{MODEL}with torch.no_grad(): [model(x) for _ in range({calls - 1})]\n{OPTIMIZER}"
    result = profile(profiler, "[(backward(), optimizer.step()) for _ in range(8)]", head=head)
    if profiler.nsys and calls == 9:  # its one window has closed by then
        assert "--step-on optimizer" in profiler.done.stderr
    else:
        assert (kinds(result), named(result, "Sequential").forward.calls) == ({"train": 4}, 4)


@pytest.mark.parametrize("step", ["torch.autograd.grad(model(x).sum(), x)", "forces(x)"])
def test_gradients_of_the_input_with_no_optimizer(recorder, step):
    text = f"""
        class Forces(nn.Sequential):
            def forward(self, x): return torch.autograd.grad(self[0](x).sum(), x)
        forces, x = Forces(model), x.requires_grad_()
        for _ in range(9): {step}
    """
    result = profile(recorder, text, head=MODEL)
    (row,) = [row for row in result.rows if row.name in ("Sequential", "Forces.0")]
    assert (result.steps, row.forward.calls, row.backward.calls) == (4, 4, 4)


def test_serving_from_threads(profiler):
    text = """
        model.register_forward_pre_hook(lambda *_: time.sleep(0.01))
        def serve():
            for _ in range(6):
                with torch.no_grad(): model(x)
                with nvtx.range("wait for a request"): time.sleep(0.05)
        threads = [threading.Thread(target=serve) for _ in range(3)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    """
    result = profile(profiler, text, head=MODEL)
    assert (kinds(result), named(result, "Sequential").forward.calls) == ({"Sequential": 4}, 4)
    assert not is_in_a_step(result, "wait for a request")


@pytest.mark.parametrize("members", ["[*model]", "(*model,)", "dict(enumerate(model))"])
def test_an_ensemble_with_unregistered_members_is_a_model_and_a_transform_is_not(recorder, members):
    text = f"""
        class Each(nn.Module):
            def __init__(self, parts): super().__init__(); self.parts = parts
            def forward(self, x): return sum(self.parts[at](x) for at in range(len(self.parts)))
        class Ensemble(Each): pass
        transform, ensemble = Each([nn.Sequential(nn.ReLU())]), Ensemble({members})
        with torch.no_grad(): [ensemble(transform(x)) for _ in range(16)]
    """
    result = profile(recorder, text, options=("--skip", 9, "--steps", 4), head=MODEL)
    assert (kinds(result), named(result, "Ensemble").forward.calls) == ({"Ensemble": 4}, 4)


def test_a_wrapper_with_no_weights_is_named_as_the_cause_and_the_advice_works(recorder):
    text = f"{MODEL}class Wrapper(nn.Module): forward = lambda self, x: model(x)\nrun = Wrapper()\n"
    script = processes.script(recorder.folder, f"{text}for _ in range(8): run(x)")
    recorder.profile(*WINDOW, "python", script, code=2)
    assert "no parameters or children" in recorder.done.stderr
    result = profile(recorder, "for _ in torch_nvtx.steps(range(8)): run(x)", head=text)
    assert (result.steps, named(result, "Sequential").forward.calls) == (4, 4)


def test_generate_from_prompts_of_any_length(recorder):
    text = """
        import transformers
        config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, eos_token_id=None)
        model = transformers.GPT2LMHeadModel(config).eval()
        for length in (5, 1, 1):
            model.generate(torch.ones(1, length, dtype=int), max_new_tokens=4, pad_token_id=0)
    """
    assert kinds(profile(recorder, text, options=(), head=MODEL)) == {"prefill": 3, "decode": 9}


def test_generation_by_hand_and_a_method_as_the_entry_point(recorder):
    text = """
        class Tiny(nn.Embedding):
            def generate(self, tokens):
                for _ in range(4):
                    tokens = torch.cat([tokens, self(tokens)[:, -1:].argmax(-1)], 1)
        class Siamese(nn.Sequential):
            def encode(self, x): return self[1](self[0](x) + self[0](x))
        tiny, siamese = Tiny(4, 4), Siamese(*model)
        with torch.no_grad():
            [tiny.generate(torch.ones(1, length, dtype=int)) for length in (5, 3)]
            [siamese.encode(x) for _ in range(3)]
    """
    result = profile(recorder, text, options=(), head=MODEL)
    assert (result.steps, kinds(result)) == (11, {"prefill": 2, "decode": 6, "Siamese": 3})


@pytest.mark.parametrize("names", [("check", "fit"), (None, "fit"), ("check", None)])
def test_named_loops_in_any_order(recorder, names):
    text = f"""
        check, fit = (torch_nvtx.steps(range(n), name=name) for n, name in zip((5, 3), {names}))
        for _ in range(3):
            with torch.no_grad(): [(model(x), time.sleep(0.01)) for _ in check]
            [(backward(), optimizer.step()) for _ in fit]
    """
    result = profile(recorder, text)
    assert (result.steps, kinds(result)) == (4, {names[0] or "step": 5, names[1] or "step": 4})


def test_training_is_still_found_if_only_validation_is_marked(recorder):
    text = """
        check = torch_nvtx.steps(range(2), name="check")
        for _ in range(3):
            [(backward(), optimizer.step()) for _ in range(3)]
            with torch.no_grad(): [model(x) for _ in check]
    """
    assert kinds(profile(recorder, text)) == {"train": 4, "check": 2}
    assert [row.name for row in report.read(recorder.path, kind="check").rows] == [
        "data",
        "check",
        *("Sequential", "Sequential.0", "Sequential.1"),
    ]


def test_a_marked_loops_compiling_step_stays_out_though_the_window_is_open(recorder):
    text = """
        model = torch.compile(model, backend="eager")
        for _ in torch_nvtx.steps(range(5)):
            backward(), optimizer.step()
    """
    result = profile(recorder, text, options=("--steps", 2))
    assert (kinds(result), named(result, "data").forward.calls) == ({"step": 2}, 2)


@pytest.mark.parametrize("body", ["model(x)", "torch.cond(model(x).sum() > 0, abs_, neg, (x,))"])
def test_the_modules_that_dynamo_makes_of_a_function_are_no_models(recorder, body):
    text = f"""
        def abs_(x): return x.abs()
        def neg(x): return x.neg()
        serve = torch.compile(lambda x: {body}, backend="eager", fullgraph=True)
        with torch.no_grad():
            for _ in range(8): serve(x)
    """
    assert kinds(profile(recorder, text, head=MODEL)) == {"Sequential": 4}


def test_a_checkpoint_after_validation_is_in_no_step(recorder):
    text = """
        training, validation = (torch.utils.data.DataLoader([x] * n) for n in (3, 2))
        for epoch in range(3):
            with nvtx.range(f"epoch {epoch}"):
                [(backward(), optimizer.step()) for _ in training]
            with torch.no_grad(), nvtx.range("validate"):
                [model.eval()(x) for _ in validation]
            with nvtx.range("save"): model.train()
    """
    result = profile(recorder, text)
    assert (kinds(result), is_in_a_step(result, "save")) == ({"train": 4, "eval": 2}, False)
    paths = [path(report.read(recorder.path, kind=kind), "Sequential") for kind in kinds(result)]
    assert paths == [["step"], ["step", "validate"]]


def test_the_first_step_has_the_scripts_ranges_too(profiler):
    text = """
        with nvtx.range("set up"): pass
        for _ in range(4):
            with nvtx.range("iteration"): backward(), optimizer.step()
    """
    result = profile(profiler, text, options=("--steps", 2))
    assert (path(result, "Sequential"), named(result, "iteration").forward.calls) == (
        ["step", "iteration"],
        2,
    )
    assert not is_in_a_step(result, "set up")


def test_a_node_may_lack_some_or_all_of_the_chosen_ranks(recorder):
    script = processes.script(recorder.folder, f"{MODEL}[backward() for _ in range(3)]")
    recorder.profile("--ranks", "0,8", "--steps", 2, "python", script, RANK=0)
    assert "2 steps" in recorder.done.stdout
    recorder.profile("--force", "--ranks", "0,8", "--steps", 2, "python", script, RANK=3)
    assert "no rank on this node" in recorder.done.stderr


def test_a_recording_that_nsys_could_not_import_is_named(tmp_path):
    nsys = processes.script(tmp_path, "#!/bin/sh\ntouch out.qdstrm\n", "nsys")
    nsys.chmod(0o755)
    options = "--backend=nsys", "--skip", 2, "-o", "out", "true"
    done = processes.cli("profile", *options, cwd=tmp_path, code=2, TORCH_NVTX_NSYS=nsys)
    assert ("QdstrmImporter -i out.qdstrm" in done.stderr, "--skip" in done.stderr) == (True, False)


def test_an_nsys_that_writes_no_report_is_passed_over(tmp_path):
    text = '#!/bin/sh\nfor word; do case $word in --output=*) touch "${word#*=}.qdstrm"; esac; done'
    (nsys := processes.script(tmp_path, text, "nsys")).chmod(0o755)
    done = processes.cli("profile", "true", cwd=tmp_path, code=2, TORCH_NVTX_NSYS=nsys)
    assert "leaves only a .qdstrm" in done.stderr
    assert "profiling with nsys" not in done.stderr


def test_python_and_cpp_have_the_same_marks():
    header = (ROOT / "csrc/wire/wire.h").read_text(encoding="utf-8")
    ours = {value for name, value in vars(verdicts).items() if name.isupper()}
    assert set(re.findall(r'Mark = "(.*)";', header)) == ours
