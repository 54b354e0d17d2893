"""Two GPUs. Both ranks wait on one line, for an all-reduce that they have entered differently."""

import marks

CASE = {"causes": ["collective-mismatch"], "mentions": "at collective #2 of the default group"}


def body(rank):
    import torch
    import torch.distributed as dist

    torch.cuda.set_device(rank)
    dist.init_process_group("nccl")
    for size in (8, (1 << 24) if rank else 8):
        gradient = torch.ones(size, device="cuda")
        dist.all_reduce(gradient)
    marks.culprit(rank)
    torch.cuda.synchronize()
    raise SystemExit("this NCCL did not hang")


if __name__ == "__main__":
    marks.run_ranks(body, 2)
