"""One training step of Llama 2 7B in bf16, built on the CPU as scripts usually do."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

model = LlamaForCausalLM(LlamaConfig(use_cache=False)).bfloat16().npu()
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randint(32000, (1, 1024)).npu()
model(tokens, labels=tokens).loss.backward()
torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
optimizer.step()
