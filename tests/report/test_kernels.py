"""Kernels by class."""

import json

import pytest

from support import ROOT
from support.exports import train
from support.reports import named
from support.torch_traces import TorchTrace
from torch_nvtx import report

MS = 1_000_000
CLASSES = {
    "matmul": [
        "ampere_sgemm_128x64_nn",
        "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_128x128_16x5_tn_align4>(Params)",
        "nvjet_tst_128x128_64x6_2x1_v_bz_TNN",
        "Cijk_Alik_Bljk_BBS_BH_MT256x32x64",
        "triton_tem_fused_addmm_relu_0",
    ],
    "attention": [
        "fmha_cutlassB_f32_aligned_64x64_k64_sm80(Params)",
        "void cutlass::device_kernel<flash::FlashAttnFwdSm90<cutlass::gemm::Shape>>(Params)",
        "void paged_attention_kernel<(vllm::Fp8KVCacheDataType)0>(float*)",
        "triton_tem_fused_flex_attention_0",
    ],
    "convolution": [
        "sm80_xmma_fprop_implicit_gemm_tf32f32",
        "volta_scudnn_128x64_relu_small_nn_v1",
    ],
    "elementwise": [
        "void at::native::vectorized_elementwise_kernel<4, softmax_functor>(int)",
        "void at::native::(anonymous namespace)::CatArrayBatchedCopy<gemm_t>(int)",
        "triton_poi_fused_all_reduce_convolution_0",
        "void vllm::reshape_and_cache_flash_kernel<half>(int)",
        "void fbgemm_gpu::permute_2D_data_kernel<true>(int)",
    ],
    "reduction": [
        "void at::native::reduce_kernel<512, 1>(R)",
        "triton_per_fused_native_layer_norm_1",
    ],
    "communication": [
        "ncclDevKernel_AllReduce_Sum_bf16_RING_LL",
        "void deep_ep::intranode::dispatch<8, 768>(int4*)",
        "void vllm::cross_device_reduce_1stage<half, 8>(int)",
    ],
    "other": ["mystery"],
}


def test_each_kernel_has_its_class(export, read):
    process = export.process()
    with process.range("all"):
        for name in (name for names in CLASSES.values() for name in names):
            process.launch(MS, name)
        process.launch(MS, kind="MEMSET")
    result = read()
    found = {
        kernel.name: kernel.kernel_class for kernel in named(result, "all").forward.own_kernels
    }
    assert found == {name: each for each, names in CLASSES.items() for name in names} | {
        "[memset]": "copy"
    }
    expected = {each: len(names) * MS for each, names in CLASSES.items()}
    assert result.ranks[0].kernel_classes == expected | {"copy": MS}
    assert result.ranks[0].gpu_comm_ns == 3 * MS


def test_the_view_has_classes_then_kernels_then_rows(export, read):
    train(export.process(), blocks=8)
    lines = [line.split() for line in report.render(read(), view="kernel").splitlines()]
    start = lines.index(["matmul", "16", "24.00", "98.0%"])
    assert lines[start + 1 : start + 4] == [
        ["gemm_grad", "8", "16.00", "65.3%"],
        ["model.blocks.*", "8", "16.00", "65.3%"],
        ["gemm", "8", "8.00", "32.7%"],
    ]
    rows = json.loads(report.render(read(), "json", view="kernel"))["rows"]
    assert sum(row["share"] for row in rows if row["parent"] is None) == pytest.approx(1)
    assert report.render(read(), "csv", view="kernel").count("model.blocks.7") == 2


def test_the_view_is_refused_where_kernels_are_missing(export, read, tmp_path):
    train(export.process())
    (path := tmp_path / "top.json").write_text(report.render(read(), "json", top=2))
    causes = {
        path: "--top",
        ROOT / "tests/stored/report-1-gpu.json": "earlier release",
        ROOT / "tests/stored/trace-1.json": "no GPU work",
    }
    for file, cause in causes.items():
        with pytest.raises(report.Error, match=cause):
            report.render(report.read(file), view="kernel")


def test_findings_see_every_kernel(export, read):
    process = export.process()
    with process.loop("step", 0):
        for number in range(40):
            process.launch(MS, f"ampere_sgemm_{number}x64_nn")
        process.launch(MS, "sm90_xmma_gemm_f32f32_tf32f32_f32")
    assert [(f.code, f.cost_ns) for f in read().findings] == [("full_precision", 41 * MS)]


@pytest.mark.parametrize(
    ("kernel", "kind"),
    [
        ("cutlass_80_tensorop_s1688gemm_128x128_16x5_tn_align4", "tf32"),
        ("cutlass3x_sm100_tensorop_s128x128x8gemm_f32_f32_f32_f32_f32", "tf32"),
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n", "tf32"),
        ("nvjet_sss_128x128_32x4_v_bz_TNN", "tf32"),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_tn_n", "float32"),
        ("cutlass_80_simt_sgemm_128x128_8x4_nn_align1", "float32"),
    ],
)
def test_a_kernels_name_tells_tf32(tmp_path, kernel, kind):
    trace = TorchTrace()
    sizes = {"Input Dims": [[2, 3], [3, 4]], "Input type": ["float", "float"]}
    with trace.module("Linear_0"), trace.span("cpu_op", "aten::mm", sizes):
        trace.kernel(5, kernel)
    (path := tmp_path / "t.json").write_text(trace.text())
    assert named(report.read(path), "Linear_0").forward.flops_by_type == {kind: 48}
