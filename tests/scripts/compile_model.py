"""usage: compile_model.py MODEL OUTPUT. Saves the generated code and the gradients.

Run under a profiler, it also runs one eager and one compiled step with every operator labelled.
"""

import sys

import torch
from compiled import GPT
from torch._inductor.utils import run_and_get_code

import torch_nvtx

torch.manual_seed(0)
if sys.argv[1] == "gpt":
    model, x = GPT(width=32), torch.randint(256, (2, 16))
else:
    from torchvision.models.resnet import BasicBlock, ResNet

    model, x = ResNet(BasicBlock, [1, 1, 1, 1]), torch.randn(2, 3, 64, 64)
    # These two are like layer2, and slow to compile.
    model.layer3, model.layer4 = torch.nn.ReLU(), torch.nn.ReLU()
    model.fc = torch.nn.Linear(128, 10)

compiled = torch.compile(torch_nvtx.NvtxModule(model, "model"), fullgraph=True)
_, code = run_and_get_code(lambda: compiled(x).square().sum().backward())
torch.save({"code": code, "gradients": [p.grad for p in model.parameters()]}, sys.argv[2])

for name, function in (("eager", model), ("compiled", compiled)) * torch_nvtx.is_profiling():
    section = torch_nvtx.range_start(name, domain="sections")
    with torch_nvtx.emit_nvtx(record_shapes=True, modules=False):
        function(x).square().sum().backward()
    torch_nvtx.range_end(section)
