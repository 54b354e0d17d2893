"""Two real ranks: rank 0 blocks before it sets the key that rank 1 waits for."""

import multiprocessing
import os
import queue
import socket

import torch.distributed as dist


def load_vocabulary():
    return queue.Queue().get()  # Nothing ever fills this queue.


def main(rank, port):
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2)
    store = dist.distributed_c10d._get_default_store()
    print(f"rank {rank} has started", flush=True)
    if rank == 0:
        store.set("vocabulary", load_vocabulary())
    else:
        store.get("vocabulary")


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free_port = probe.getsockname()[1]
    ranks = [multiprocessing.Process(target=main, args=(rank, free_port)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
