"""Stand-ins for CUDA and NCCL, with the symbols and threads seen in real hung jobs.

Each wait takes the milliseconds that it should spin, or -1 for ever.
"""

import ctypes
import os
import socket
import subprocess

RUNTIME = r"""
#include <chrono>
#include <condition_variable>
#include <thread>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>
using namespace std::chrono;
static int spin(int ms) {
    for (auto end = steady_clock::now() + milliseconds(ms); ms < 0 || steady_clock::now() < end;)
        for (volatile int i = 0; i < 99999; i++);
    return 0;
}
static int sleep_for_ever() {
    std::mutex m; std::condition_variable c; std::unique_lock<std::mutex> l(m);
    for (;;) c.wait(l);
}
namespace torch::autograd {
struct ReadyQueue { void pop(); };
void ReadyQueue::pop() { sleep_for_ever(); }
}
extern "C" {
int cudaStreamSynchronize(int ms) { return spin(ms); }
int cudaLaunchKernel(int ms) { return spin(ms); }
int cuModuleLoadData(int (*compile)(int), int ms) { return compile(ms); }
int ncclCommAbort() { return sleep_for_ever(); }
void start_proxy_thread() { std::thread(spin, -1).detach(); }
void backward(void (*hook)()) {
    std::thread([=] {
        prctl(PR_SET_NAME, "pt_autograd_0");
        if (hook) hook(); else cudaLaunchKernel(-1);
    }).detach();
    torch::autograd::ReadyQueue().pop();
}
void start_keep_alives(int fd) {
    std::thread([=] {
        for (char bytes[64] = {}; send(fd, bytes, 60, MSG_NOSIGNAL) > 0; sleep(1))
            recv(fd, bytes, 64, MSG_DONTWAIT);
    }).detach();
}
}"""
# For the sources of other stand-ins.
COMPUTE = r"""
#include <chrono>
extern "C" int compute(int ms) {
    auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(ms);
    while (std::chrono::steady_clock::now() < end) for (volatile int i = 0; i < 9999; i++);
    return 0;
}
"""


def compile_library(source, library):
    command = ["c++", "-std=c++17", "-shared", "-fPIC", "-xc++", "-", "-o", str(library)]
    subprocess.run(command, input=source, text=True, check=True)


def build():
    compile_library(RUNTIME, "libcudart.so.12")


def load():
    with open("gpu-users", "a") as users:
        print(os.getpid(), file=users)
    return ctypes.CDLL("./libcudart.so.12", ctypes.RTLD_GLOBAL)


def keep_alive(cuda, rank):
    """Have two ranks exchange a few bytes each second from native threads, as NCCL's RAS does."""
    import torch.distributed as dist

    server = socket.create_server(("127.0.0.1", 0))
    address = [server.getsockname()]
    dist.broadcast_object_list(address)
    link = socket.create_connection(address[0]) if rank else server.accept()[0]
    cuda.start_keep_alives(link.detach())
