"""Written for CUDA, and ported by its two imports."""

import torch
import torch_npu  # noqa: F401
from torch_npu.contrib import transfer_to_npu  # noqa: F401

assert torch.cuda.is_available() and torch.cuda.device_count() == 8
torch.cuda.set_device("cuda:1")
device = torch.device("cuda")
model = torch.nn.Linear(4, 4).cuda().to(device)
optimizer, scaler = torch.optim.Adam(model.parameters()), torch.cuda.amp.GradScaler(1024)
batches = torch.utils.data.DataLoader(torch.ones(4, 4), 2, True, num_workers=1, pin_memory=True)
start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
start.record()
for batch in batches:
    with torch.autocast("cuda"), torch.cuda.stream(torch.cuda.Stream()):
        y = model(batch.to("cuda", non_blocking=True) + torch.zeros(4, device="cuda:1"))
    scaler.scale(y.float().mean()).backward()
    scaler.step(optimizer)
    scaler.update()
end.record()
torch.cuda.synchronize()
assert (str(y.device), y.dtype, y.is_cuda) == ("npu:1", torch.float16, True)
assert start.elapsed_time(end) > 0 and torch.cuda.max_memory_allocated(device) > 0
with torch.device("cuda"):
    assert torch.ones(1).is_npu


@torch.jit.script
def shifted(x):
    return x + torch.ones(4, device=x.device)


torch.cuda.random.set_rng_state(torch.cuda.random.get_rng_state())
assert torch.compile(torch.nn.ReLU())(shifted(y)).is_npu
assert torch.nn.DataParallel(model, [1, 2])(y.float()).shape == (2, 4)
torch.distributed.init_process_group(
    "nccl", store=torch.distributed.HashStore(), rank=0, world_size=1
)
torch.distributed.broadcast(y, 0)
assert torch.distributed.fsdp.FullyShardedDataParallel(model, device_id=torch.device("cuda:1"))
