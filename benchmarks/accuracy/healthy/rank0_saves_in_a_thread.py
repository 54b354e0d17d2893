"""Rank 0's thread saves many small files while rank 1 waits (as in instructlab/training#566)."""

import pathlib
import threading
import time

import marks

CASE = {"finished": 2}


def save(saved):
    for shard in range(14):
        pathlib.Path(f"shard-{shard}.json").write_text("{}")
        time.sleep(1)
    saved.set()


def body(rank):
    import torch.distributed as dist

    dist.init_process_group("gloo")
    if rank == 0:
        done = threading.Event()
        threading.Thread(target=save, args=(done,), daemon=True).start()
        done.wait()
    dist.barrier()
    marks.finished()
    dist.destroy_process_group()


if __name__ == "__main__":
    marks.run_ranks(body, 2)
