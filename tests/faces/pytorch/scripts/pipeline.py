"""Rank 0 waits for what rank 1 computes, until rank 1's device fails."""

import os
import subprocess

import torch
import torch.distributed as dist

torch.npu.set_device(rank := int(os.environ["LOCAL_RANK"]))
dist.init_process_group("hccl")
x = torch.ones(1024, 1024, device="npu")
start, end = (torch.npu.Event(enable_timing=True) for _ in range(2))
start.record()
for _ in range(2):
    dist.send(x @ x @ x, 0) if rank else dist.recv(x, 1)
    end.record()
    end.synchronize()
    print(f"{start.elapsed_time(end)}\n", end="", flush=True)
    if rank:
        subprocess.run(["npu", "inject", "aicore-timeout", "-i", "1"], stdout=2, check=True)
