"""Data-parallel training with a checkpoint at each step: DEVICE [STEP_OF_AN_ECC_ERROR]."""

import os
import subprocess
import sys

import torch
import torch.distributed as dist

kind, rank = sys.argv[1], int(os.environ["LOCAL_RANK"])
device = f"npu:{rank}" if kind == "npu" else "cpu"
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.npu.set_device(rank)
dist.init_process_group("hccl" if kind == "npu" else "gloo")
torch.manual_seed(rank)
network = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1))
model = torch.nn.parallel.DistributedDataParallel(network.to(device), find_unused_parameters=True)
optimizer, first = torch.optim.Adam(model.parameters(), 0.01), 0
if os.path.exists(checkpoint := f"{kind}.pt"):
    first, weights, moments = torch.load(checkpoint, map_location=device)
    model.load_state_dict(weights)
    optimizer.load_state_dict(moments)
for step in range(first, 5):
    if rank == 1 and sys.argv[2:] == [str(step)]:
        subprocess.run(["npu", "inject", "ecc-uncorrectable", "-i", "1"], stdout=2, check=True)
    torch.manual_seed(10 * step + rank)
    loss = (model(torch.randn(4, 8).to(device)) - 1).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    dist.all_reduce(total := loss.detach())
    if rank == 0:
        print(step, f"{total.item():.5f}", flush=True)
        torch.save((step + 1, model.state_dict(), optimizer.state_dict()), checkpoint)
dist.destroy_process_group()
