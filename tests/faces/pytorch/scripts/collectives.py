"""Two ranks, which it starts itself, use each collective and shard a model."""

import os

import torch
import torch.distributed as dist


def normalize_together(rank):
    """SyncBatchNorm on unequal shares of a batch is BatchNorm on all of it."""
    torch.manual_seed(0)
    batch, slopes = torch.randn(2, 5, 3, 4)
    whole, shared = torch.nn.BatchNorm1d(3), torch.nn.SyncBatchNorm(3).npu()
    rows = slice(2, None) if rank else slice(2)
    own = batch[rows].npu().requires_grad_()
    (expected := whole(batch.requires_grad_())).backward(slopes)
    (found := shared(own)).backward(slopes[rows].npu())
    dist.all_reduce(shared.weight.grad)
    torch.testing.assert_close(
        [found, own.grad, shared.weight.grad, shared.running_var],
        [expected[rows], batch.grad[rows], whole.weight.grad, whole.running_var],
        check_device=False,
    )


def work(rank):
    torch.npu.set_device(rank)
    meeting, device = f"file://{os.getcwd()}/meeting", torch.device("npu", rank)
    dist.init_process_group("hccl", meeting, rank=rank, world_size=2, device_id=device)
    own, pair = torch.tensor([rank + 1.0, 10.0]).npu(), torch.empty(2).npu()
    dist.all_reduce(mean := own.clone(), dist.ReduceOp.AVG, async_op=True).wait()
    dist.all_gather_into_tensor(gathered := torch.empty(2, 2).npu(), own)
    dist.reduce_scatter_tensor(share := torch.empty(1).npu(), own)
    dist.all_to_all_single(pair, own)
    assert (mean.tolist(), gathered.tolist()) == ([1.5, 10], [[1, 10], [2, 10]])
    assert (share.item(), pair.tolist()) == [(3, [1, 2]), (20, [10, 10])][rank]
    swap = [dist.P2POp(dist.isend, own, 1 - rank), dist.P2POp(dist.irecv, pair, 1 - rank)]
    for request in dist.batch_isend_irecv(swap):
        request.wait()
    dist.all_gather_object(names := [None, None], f"rank {rank}")
    assert (pair[0].item(), names) == (2 - rank, ["rank 0", "rank 1"])
    dist.barrier()
    dist.new_group([0])
    normalize_together(rank)

    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    model = torch.nn.Linear(4, 4).npu()
    fully_shard(model)(torch.full((1, 4), rank + 1.0).npu()).sum().backward()
    assert model.weight.grad.full_tensor().eq(1.5).all()
    torch.nn.init.normal_(model.weight)
    assert model.weight.full_tensor().unique().numel() == 16
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, nprocs=2)
