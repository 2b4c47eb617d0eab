"""Two ranks, which it starts itself, use each collective and shard a model."""

import os

import torch
import torch.distributed as dist


def work(rank):
    torch.npu.set_device(rank)
    dist.init_process_group("hccl", f"file://{os.getcwd()}/meeting", rank=rank, world_size=2)
    own, pair = torch.tensor([rank + 1.0, 10.0]).npu(), torch.empty(2).npu()
    dist.all_reduce(mean := own.clone(), dist.ReduceOp.AVG, async_op=True).wait()
    dist.all_gather_into_tensor(gathered := torch.empty(4).npu(), own)
    dist.reduce_scatter_tensor(share := torch.empty(1).npu(), own)
    dist.all_to_all_single(pair, own)
    assert (mean.tolist(), gathered.tolist()) == ([1.5, 10], [1, 10, 2, 10])
    assert (share.item(), pair.tolist()) == [(3, [1, 2]), (20, [10, 10])][rank]
    swap = [dist.P2POp(dist.isend, own, 1 - rank), dist.P2POp(dist.irecv, pair, 1 - rank)]
    for request in dist.batch_isend_irecv(swap):
        request.wait()
    dist.all_gather_object(names := [None, None], f"rank {rank}")
    assert (pair[0].item(), names) == (2 - rank, ["rank 0", "rank 1"])
    dist.barrier()

    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    model = torch.nn.Linear(4, 4).npu()
    fully_shard(model)(torch.full((1, 4), rank + 1.0).npu()).sum().backward()
    assert model.weight.grad.full_tensor().eq(1.5).all()
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
