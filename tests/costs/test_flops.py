"""Expected values are closed forms."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import torch_nvtx
from support import processes
from support.reports import named, noted
from torch_nvtx import report
from torch_nvtx.report._costs import formulas, operators
from torch_nvtx.report._costs.peaks import peaks_of


class Layer(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, *inputs):
        return self.body(*inputs)


def counted(body, *inputs, backward=True):
    inputs = [
        torch.randn(each, requires_grad=backward) if type(each) is tuple else each
        for each in inputs
    ]
    with torch_nvtx.profile(flops=True) as run:
        output = Layer(body)(*inputs)
        if backward:
            (output[0] if isinstance(output, tuple) else output).sum().backward()
    return run.report, named(run.report, "Layer")


def attention(**options):
    return lambda *qkv: F.scaled_dot_product_attention(*qkv, **options)


HEADS = (2, 4, 32, 16)
HALVES = "c10::Half[1,{0},{1},8];c10::Half[1,{2},{3},8];c10::Half[1,{2},{3},8]"
ATTENTION = 4 * 2 * 4 * 32 * 32 * 16
LSTM_WEIGHTS = 2 * (4 * 6 * (8 + 6) + 4 * 6 * (12 + 6))
CASES = {  # the body, its inputs, the forward's FLOPs, and the backward's as a multiple
    "matmul": (torch.matmul, [(5, 3, 4), (4, 6)], 2 * 15 * 4 * 6, 2),
    "batched": (torch.bmm, [(5, 3, 4), (5, 4, 6)], 2 * 15 * 4 * 6, 2),
    "einsum": (lambda a, b: torch.einsum("bij,bkj->bik", a, b), [(5, 3, 4), (5, 6, 4)], 720, 2),
    "strided": (nn.Conv2d(4, 6, 3, 2, 1, 2), [(2, 4, 9, 9)], 2 * 2 * 16 * 6 * 4 * 9, 2),
    "grouped": (nn.Conv1d(4, 6, 3, groups=2), [(2, 4, 9)], 2 * 2 * 7 * 6 * 2 * 3, 2),
    "unbatched": (nn.Conv3d(2, 3, 2), [(2, 4, 4, 4)], 2 * 27 * 3 * 2 * 8, 2),
    "transposed": (nn.ConvTranspose2d(4, 6, 3, 2), [(2, 4, 5, 5)], 2 * 200 * 6 * 9, 2),
    "attention": (attention(), [HEADS] * 3, ATTENTION, 2.5),
    "causal": (attention(is_causal=True), [HEADS] * 3, ATTENTION / 2, 2.5),
    "more keys": (attention(is_causal=True), [(1, 1, 3, 8), *[(1, 1, 9, 8)] * 2], 32 * 6, 2.5),
    "more queries": (attention(is_causal=True), [(1, 1, 5, 8), *[(1, 1, 3, 8)] * 2], 32 * 12, 2.5),
    "grouped queries": (attention(enable_gqa=True), [HEADS, *[(2, 2, 32, 16)] * 2], ATTENTION, 2.5),
    "lstm": (nn.LSTM(8, 6, 2, bidirectional=True), [(5, 3, 8)], 2 * 15 * LSTM_WEIGHTS, 2),
    "gru": (lambda x, h, gru=nn.GRU(8, 6): gru(x, h), [(5, 3, 8), (1, 3, 6)], 30 * 18 * 14, 2),  # noqa: B008
}


@pytest.mark.parametrize("name", CASES)
def test_an_operator_forward_and_backward(name):
    body, inputs, forward, multiple = CASES[name]
    result, row = counted(body, *inputs)
    assert (row.forward.flops, row.backward.flops) == (forward, forward * multiple)
    assert result.uncounted == []


def test_the_type_is_the_one_that_was_multiplied():
    with torch.autocast("cpu", torch.bfloat16):
        _, cast = counted(torch.addmm, (4,), (8, 16), (16, 4), backward=False)
    codes, halves = torch.ones(4, 16, dtype=torch.int8), torch.ones(8, 16).bfloat16()
    _, quantized = counted(torch._weight_int8pack_mm, halves, codes, halves[0, :4], backward=False)
    assert cast.forward.flops_by_type == quantized.forward.flops_by_type == {"bfloat16": 1024}


def test_a_complex_multiply_add_is_eight():
    a = torch.ones(8, 8, dtype=torch.cfloat)
    assert counted(torch.mm, a, a, backward=False)[1].forward.flops == 8 * 8**3


@pytest.mark.parametrize(("saved", "again"), [([torch.ops.aten.mm.default], 0), ([], 1)])
def test_selective_checkpointing_counts_what_it_runs_again(saved, again):
    def body(a, b):
        contexts = partial(create_selective_checkpoint_contexts, saved)
        return checkpoint(lambda: a.mm(b).tanh(), use_reentrant=False, context_fn=contexts)

    _, row = counted(body, (8, 16), (16, 4))
    assert (row.forward.flops, row.backward.flops) == (1024, 1024 * (2 + again))


@pytest.mark.filterwarnings("ignore")
def test_forward_mode_gives_no_count():
    with forward_ad.dual_level():
        a = forward_ad.make_dual(torch.ones(8, 8), torch.ones(8, 8))
        assert counted(torch.mm, a, a, backward=False)[1].forward.flops is None


class FirstRows(torch.Tensor):
    """Multiplies a part of what it seems to be, as a DTensor does."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operator, types, args, kwargs=None):
        return operator(torch.ones(2, 8), args[1])


@pytest.mark.parametrize("kind", ["sparse", "subclass"])
def test_others_traces_give_no_count_for_what_only_seems_dense(tmp_path, kind):
    is_sparse = kind == "sparse"
    odd = (
        torch.eye(8).to_sparse()
        if is_sparse
        else FirstRows._make_wrapper_subclass(FirstRows, (8, 8))
    )
    with torch.profiler.profile(record_shapes=True) as theirs, torch_nvtx.emit_to_profiler():
        Layer(torch.mm)(odd, torch.ones(8, 4))
    theirs.export_chrome_trace(str(tmp_path / "trace.json"))
    assert named(report.read(tmp_path / "trace.json"), "Layer").forward.flops is None


def test_the_fast_path_of_an_encoder_layer():
    layer = nn.TransformerEncoderLayer(16, 2, 64, batch_first=True).eval()
    with torch.no_grad():
        result, row = counted(layer, (3, 5, 16), backward=False)
    assert "Layer.body.linear1" not in {each.name for each in result.rows}
    assert row.forward.flops == 2 * 15 * (4 * 16 * 16 + 2 * 16 * 64) + 4 * 3 * 5 * 5 * 16


@pytest.mark.parametrize(
    ("signature", "flops"),
    [
        (
            "aten::_scaled_mm c10::Float8_e4m3fn[8,16];c10::Float8_e4m3fn[16,4];float[];float[]",
            1024,
        ),
        ("aten::_scaled_mm c10::Float4_e2m1fn_x2[8,16];c10::Float4_e2m1fn_x2[16,4]", 2048),
        # Three queries that follow six keys see 7, 8 and 9 of the nine.
        (f"aten::_scaled_dot_product_flash_attention {HALVES.format(1, 3, 1, 9)};;True", 32 * 24),
        (f"aten::_efficient_attention_forward {HALVES.format(3, 1, 9, 1)};;;;;;;2", 32 * 24),
        (f"aten::_efficient_attention_forward {HALVES.format(3, 1, 9, 1)};;;;;;;1", 32 * 6),
        ("aten::_grouped_mm c10::BFloat16[8,16];c10::BFloat16[3,16,4];int[3]", 1024),
        ("aten::_grouped_mm c10::BFloat16[3,8,16];c10::BFloat16[3,16,4]", 3072),
        ("aten::_cudnn_rnn float[5,3,8];[float[24,8],float[24,6],float[24]];4", 30 * 24 * 14),
    ],
)
def test_operators_that_run_only_on_a_gpu(signature, flops):
    assert operators.price({}, {}, signature.encode())[:2] == (operators.Status.COUNTED, flops)


def test_the_places_of_arguments_agree_with_torchs_schemas():
    wanted = {"causal": ("is_causal", "custom_mask_type"), "mask": ("output_mask",)}
    wanted |= {"packed": ("cum_seq_q", "cu_seqlens_q")}
    wanted |= {key: (key,) for key in ("query", "stride", "padding", "dilation")}
    checked = 0
    for name, formula in formulas.FORMULAS.items():
        for schema in torch._C._jit_get_schemas_for_operator(name)[:1]:
            for key, place in getattr(formula, "keywords", {}).items():
                if key in wanted and not (
                    schema.overload_name.startswith("binary")
                    and place < 6
                    and "_pointwise_" not in name
                ):
                    assert schema.arguments[place].name in wanted[key], (name, key)
                    checked += 1
    assert checked > 50


def test_bytes_are_those_of_the_outermost_operators():
    def body(x, y, index):
        z = F.dropout(x.view(-1).t() + y.expand(100), training=False)  # 400 + 4 + 400
        return z.mul_(z)[index]  # 3 * 400, and 16 + 2 * 8

    with torch.no_grad():
        _, row = counted(body, (10, 10), (1,), torch.tensor([1, 2]), backward=False)
    assert (row.forward.bytes, row.forward.flops) == (804 + 1200 + 32, 0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["sparse", "nested"])
def test_sizes_that_are_not_plain_give_null_and_a_note(kind):
    odd = torch.eye(4).to_sparse()
    odd = (
        odd
        if kind == "sparse"
        else torch.nested.nested_tensor([torch.ones(2, 4), torch.ones(3, 4)])
    )
    body = torch.mm if kind == "sparse" else lambda a, _: torch.bmm(a, a.transpose(1, 2))
    result, row = counted(body, odd, (4, 4), backward=False)
    assert (row.forward.flops, row.forward.bytes, noted(result, "nested, sparse")) == (
        None,
        None,
        True,
    )
    assert row.shapes == [[4, 4] if kind == "sparse" else None, [4, 4]]


def test_an_unknown_operator_is_listed_until_the_script_registers_it(recorder):
    text = """
        import sys, torch, torch_nvtx.report
        @torch.library.custom_op("mine::work", mutates_args=())
        def work(x: torch.Tensor, times: int) -> torch.Tensor:
            return x.sin()
        if sys.argv[1:]:
            torch_nvtx.report.register_flops("mine::work", lambda x, times: x[0] * times)
        model = torch.nn.Sequential(torch.nn.Identity())
        model[0].forward = lambda x: work(x, 7)
        model(torch.ones(6))
    """
    script = processes.script(recorder.folder, text)
    result = report.read(recorder.profile("--flops", "python", script))
    assert [(each.name, each.time_ns > 0) for each in result.uncounted] == [("mine::work", True)]
    assert (named(result, "Sequential.0").forward.flops, noted(result, "mine::work")) == (
        None,
        True,
    )
    result = report.read(recorder.profile("-f", "--flops", "python", script, "register"))
    assert (named(result, "Sequential.0").forward.flops, result.uncounted) == (42, [])


def test_a_formula_that_fails_is_named(monkeypatch):
    monkeypatch.setattr(operators, "users_formulas", {})
    report.register_flops("mine::work", lambda: 1)
    with pytest.raises(report.Error, match="formula for mine::work failed"):
        operators.price(operators.users_formulas, {}, b"mine::work float[2]")


def test_a_trace_of_the_programs_own_gets_the_same(tmp_path):
    model, x = (
        nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(16, 2)),
        torch.ones(1, 3, 4, 4),
    )
    with torch.profiler.profile(record_shapes=True) as theirs, torch_nvtx.emit_to_profiler():
        model(x).sum().backward()
    theirs.export_chrome_trace(str(tmp_path / "trace.json"))
    with torch_nvtx.profile(flops=True) as run:
        model(x).sum().backward()
    for name in ("Sequential.0", "Sequential.2"):
        a, b = (named(each, name) for each in (report.read(tmp_path / "trace.json"), run.report))
        assert (a.forward.flops, a.backward.flops) == (b.forward.flops, b.backward.flops)
        assert a.forward.bytes == b.forward.bytes > 0
    assert (b.parameters, b.shapes) == (34, [[1, 16]])
    assert b.source.startswith("torch/nn/modules/linear.py:")


def test_rates_need_a_peak_and_diff_shows_what_changed(tmp_path):
    results = []
    for width in (8, 16):
        with torch_nvtx.profile(flops=True, memory=True) as run:
            nn.Linear(8, width)(torch.ones(4, 8)).sum().backward()
        (path := tmp_path / f"{width}.json").write_text(report.render(run.report, "json"))
        results.append(report.read(path, peak_tflops=1e-3, peak_gbps=1e3))
        assert report.read(path) == run.report
    cell = named(results[0], "Linear").forward
    assert (named(run.report, "Linear").forward.peak_share, run.report.ranks[0].mfu) == (None, None)
    assert (cell.peak_share, cell.bound) == (pytest.approx(512 / cell.cpu_ns), "compute")
    assert results[0].ranks[0].mfu == pytest.approx(1024 / results[0].ranks[0].wall_ns)
    changed = {(c.key, c.phase): (c.before, c.after) for c in report.diff(*results).costs if c.path}
    assert changed["flops", "forward"] == (512, 1024)
    assert changed["memory_kept_bytes", "forward"] == (128, 256)
    assert "+100.0" in report.render(report.diff(*results)).partition("FLOPs")[2]


@pytest.mark.parametrize(
    ("name", "tflops", "gbps"),
    [
        ("NVIDIA H100 80GB HBM3", 989.5, 3350),
        ("NVIDIA H100 PCIe", 756.5, 2000),
        ("NVIDIA A100-PG509-200", 312, None),
        ("NVIDIA L4", 121, 300),
        ("NVIDIA GB200", 2500, 8000),
        ("NVIDIA H20", 148, 4000),
        ("NVIDIA H200", 989.5, 4800),
        ("NVIDIA A10", 125, 600),
        ("NVIDIA A10G", None, None),
        ("Tesla T4", None, 320),
        ("NVIDIA GeForce RTX 3090 Ti", None, None),
        ("AMD Instinct MI250X", 191.5, 1638),
        ("AMD Instinct MI250X / MI250", None, None),
        ("NVIDIA L40", None, None),
        ("NVIDIA GH200", None, None),
        ("NVIDIA RTX A1000", None, None),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", None, None),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", None, None),
    ],
)
def test_a_device_is_known_by_its_whole_name(name, tflops, gbps):
    peaks = peaks_of(name, None, None)
    assert (peaks.tflops.get("bfloat16"), peaks.gbps) == (tflops, gbps)


def test_inductors_templates_are_counted(recorder):
    text = """
        import torch, torch._inductor.config as config
        config.freezing, config.max_autotune, config.max_autotune_gemm_backends = True, True, "CPP"
        model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU()).eval()
        with torch.no_grad():
            compiled = torch.compile(model)
            [compiled(torch.ones(16, 64)) for _ in range(3)]
    """
    script = processes.script(recorder.folder, text)
    result = report.read(recorder.profile("--flops", "--skip", 1, "python", script))
    cell = named(result, "Sequential").forward
    assert (cell.flops, cell.bytes) == (2 * 2 * math.prod((16, 64, 32)), None)


def test_under_vmap_one_samples_count_is_not_given_for_the_batch():
    weight = torch.randn(16, 32)
    for body in (lambda x: x @ weight, torch.func.grad(lambda x: (x @ weight).sum())):
        found, layer = counted(torch.vmap(body), (64, 4, 16), backward=False)
        assert layer.forward.flops is None
        assert noted(found, "vmap")


@pytest.mark.parametrize(("backend", "products"), [("inductor", 3), ("aot_eager", None)])
def test_the_steps_flops_leave_compiled_recompute_out(backend, products):
    inner = nn.Sequential(nn.Linear(16, 16, bias=False), nn.Tanh())
    model = Layer(lambda x: checkpoint(inner, x, use_reentrant=False))
    model.inner = inner
    with torch_nvtx.profile(flops=True) as run:
        compiled = torch.compile(model, backend=backend)
        for _ in range(3):
            compiled(torch.ones(8, 16, requires_grad=True)).sum().backward()
    torch._dynamo.reset()
    (rank,) = run.report.ranks
    assert rank.steps > 0
    assert rank.flops_by_type == (products and {"float32": rank.steps * products * 2 * 8 * 16 * 16})
    assert noted(run.report, "only Inductor tells") == (products is None)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_frozen_scripts_convolution_is_not_free():
    frozen = torch.jit.optimize_for_inference(torch.jit.script(nn.Conv2d(3, 8, 3).eval()))
    _, row = counted(frozen, (1, 3, 10, 10), backward=False)
    assert row.forward.flops is None


def test_fp4_has_two_numbers_in_a_byte_and_its_own_peak():
    signature = b"aten::_scaled_mm c10::Float4_e2m1fn_x2[8,16];c10::Float4_e2m1fn_x2[16,4]"
    _, flops, kind, *_ = operators.price({}, {}, signature)
    assert (flops, operators.NUMBER_TYPES[kind]) == (2 * 8 * 32 * 4, "float4")
    assert peaks_of("NVIDIA B200", None, None).least_ns({"float4": 9e6}) == 1
