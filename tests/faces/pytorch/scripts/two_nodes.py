"""One rank on each of two nodes: the time of an all-reduce, then one with a port down."""

import os
import subprocess

os.environ["NPU_NODE"] = f"node-{os.environ['RANK']}"

import torch
import torch.distributed as dist

dist.init_process_group("hccl")
gradients = torch.ones(1 << 24, device="npu")
start, end = (torch.npu.Event(enable_timing=True) for _ in range(2))
start.record()
dist.all_reduce(gradients)
end.record()
print(f"{gradients[0].item()} {start.elapsed_time(end)}\n", end="", flush=True)
if dist.get_rank():
    subprocess.run(["npu", "inject", "link-down", "-i", "0"], stdout=2, check=True)
dist.barrier()
dist.all_reduce(gradients)
