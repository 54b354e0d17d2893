"""Rank 0 runs kernel after kernel (a stand-in library) while rank 1 waits at a barrier."""

import ctypes
import subprocess

import marks

CASE = {"finished": 2}
STAND_IN = """
#include <time.h>
int hipDeviceSynchronize(void) {
    for (time_t end = time(0) + 2; time(0) < end;) for (volatile int i = 0; i < 1000000; i++);
    return 0;
}"""


def body(rank):
    import torch.distributed as dist

    dist.init_process_group("gloo")
    for _batch in range(8 if rank == 0 else 0):
        ctypes.CDLL("./libamdhip64.so").hipDeviceSynchronize()
    dist.barrier()
    marks.finished()
    dist.destroy_process_group()


if __name__ == "__main__":
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", "libamdhip64.so"]
    subprocess.run(build, input=STAND_IN, text=True, check=True)
    marks.run_ranks(body, 2)
