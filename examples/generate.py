"""Generate text with a small GPT-2. Its prompts and its later tokens each get a table.

torch-nvtx profile -- python examples/generate.py
"""

import torch
import transformers

device = "cuda" if torch.cuda.is_available() else "cpu"
config = transformers.GPT2Config(n_layer=4, n_embd=192)  # untrained, so nothing is downloaded
model = transformers.GPT2LMHeadModel(config).to(device).eval()

for _ in range(3):
    prompt = torch.randint(config.vocab_size, (1, 64), device=device)
    mask = torch.ones_like(prompt)
    model.generate(prompt, attention_mask=mask, min_new_tokens=8, max_new_tokens=8, pad_token_id=0)
