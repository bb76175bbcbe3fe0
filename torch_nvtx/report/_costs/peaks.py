"""What each device can do at best: dense rates, without sparsity, by the type of number."""

import re
from dataclasses import dataclass

_KINDS = ("float64", "float32", "tf32", "float16", "bfloat16", "float8", "int8", "float4")
_A100 = 19.5, 19.5, 156, 312, 312, None, 624
_H100 = 67, 67, 494.5, 989.5, 989.5, 1979, 1979
_H100_NVL = 60, 60, 417.5, 835.5, 835.5, 1670.5, 1670.5

# A pattern for the device's name, TFLOP/s in the order of _KINDS, and GB/s. The first match counts.
_DEVICES: list[tuple[str, tuple[float | None, ...], float | None]] = [
    # NVIDIA's V100 data sheet. That of the DGX Station gives four GPUs 500 TFLOP/s.
    (r"V100S", (8.2, 16.4, None, 130, None, None, None), 1134),
    (r"V100-PCIE", (7, 14, None, 112, None, None, None), 900),
    (r"V100-(SXM2|DGXS)", (7.8, 15.7, None, 125, None, None, None), 900),
    # NVIDIA's A100 data sheet
    (r"A100.*80GB.*PCIe", _A100, 1935),
    (r"A100-SXM4-80GB", _A100, 2039),
    (r"A100.*40GB", _A100, 1555),
    (r"A100\b", _A100, None),
    # NVIDIA's H100 and H200 data sheets, which give twice these rates, for sparse matrices
    (r"H100 PCIe", (51, 51, 378, 756.5, 756.5, 1513, 1513), 2000),
    (r"H100 NVL", _H100_NVL, 3900),
    (r"H100 80GB HBM3|H100.SXM", _H100, 3350),
    (r"H200 NVL", _H100_NVL, 4800),
    (r"H200$", _H100, 4800),
    # NVIDIA's Blackwell data sheet, for one GPU of an HGX B200
    (r"B200$", (37, 75, 1100, 2250, 2250, 4500, 4500, 9000), 7700),
    # NVIDIA's GB200 NVL72 specifications, for one GPU
    (r"GB200$", (40, 80, 1250, 2500, 2500, 5000, 5000, 10000), 8000),
    # NVIDIA has published no data sheet for the H20. These are the figures that its sellers give.
    (r"H20$", (None, None, None, 148, 148, 296, 296), 4000),
    # NVIDIA's T4 and A10 data sheets. An A10G is another device.
    (r"T4$", (None, 8.1, None, 65, None, None, 130), 320),
    (r"A10$", (None, 31.2, 62.5, 125, 125, None, 250), 600),
    # NVIDIA's L4 and L40S data sheets
    (r"L4$", (None, 30.3, 60, 121, 121, 242.5, 242.5), 300),
    (r"L40S$", (None, 91.6, 183, 362, 362, 733, 733), 864),
    # NVIDIA's GA102, Ada and RTX Blackwell papers, with sums in float32 as torch has them
    (r"RTX 3090$", (None, 35.6, 35.6, 71, 71, None, 284), 936),
    (r"RTX 4090$", (None, 82.6, 82.6, 165.2, 165.2, 330.3, 660.6), 1008),
    (r"RTX 5080$", (None, 56.3, 56.3, 112.6, 112.6, 225.1, 450.2, 900.4), 960),
    (r"RTX 5090$", (None, 104.8, 104.8, 209.5, 209.5, 419, 838, 1676), 1792),
    # AMD's data sheets. torch sees each half of an MI250X as a device, and may not know whether it
    # is one or the slower MI250.
    (r"MI250X$", (47.9, 47.9, None, 191.5, 191.5, None, 191.5), 1638),
    (r"MI210", (45.3, 45.3, None, 181, 181, None, 181), 1638),
    (r"MI355X", (78.6, 157.3, None, 2516.6, 2516.6, 5033.2, 5033.2, 10066.3), 8000),
    (r"MI300X", (163.4, 163.4, 653.7, 1307.4, 1307.4, 2614.9, 2614.9), 5300),
]


@dataclass(frozen=True)
class Peaks:
    tflops: dict[str, float]
    gbps: float | None
    tflops_for_all: float | None  # the user's

    def least_ns(self, flops_by_type: dict[str, float]) -> float | None:
        """How long this work takes at the peak. None if a type's peak is not known."""
        total = 0.0
        for kind, flops in flops_by_type.items():
            if (rate := self.tflops_for_all or self.tflops.get(kind)) is None:
                return None
            total += flops / rate / 1000
        return total if self.tflops_for_all or self.tflops else None


def peaks_of(name: str | None, tflops: float | None, gbps: float | None) -> Peaks:
    """The user's figures come before the table's."""
    for pattern, rates, bandwidth in _DEVICES if name and "MIG" not in name else ():
        if re.search(rf"\b(?:{pattern})", name or ""):
            known = {kind: rate for kind, rate in zip(_KINDS, rates, strict=False) if rate}
            return Peaks(known, gbps or bandwidth, tflops)
    return Peaks({}, gbps, tflops)
