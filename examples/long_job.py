"""Train until it is stopped, and be looked into meanwhile. The script knows nothing of torch_nvtx.

torch-nvtx profile --on-demand -- python examples/long_job.py
torch-nvtx trigger PID --steps 5    # in another terminal, with the PID that the first prints
"""

import itertools

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 256, batch_first=True), 4).to(
    device
)
optimizer = torch.optim.AdamW(model.parameters())

for step in itertools.count():
    loss = model(torch.randn(8, 32, 64, device=device)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 100 == 0:
        print(f"step {step}: loss {loss.item():.3f}", flush=True)
