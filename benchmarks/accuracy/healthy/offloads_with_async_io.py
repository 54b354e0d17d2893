"""A thread reads with Linux AIO, as DeepSpeed's NVMe offload does. That counts as no read."""

import ctypes
import mmap
import os
import struct
import threading
import time

import marks

CASE = {"finished": 1}

SETUP, SUBMIT, GET_EVENTS = {"x86_64": (206, 209, 208), "aarch64": (0, 2, 4)}[os.uname().machine]
BLOCK, ONE = 1 << 20, ctypes.c_long(1)
syscall, context = ctypes.CDLL(None).syscall, ctypes.c_long()
syscall(SETUP, ONE, ctypes.byref(context))
with open("swap", "wb") as swap:
    swap.write(os.urandom(BLOCK))
buffer = mmap.mmap(-1, BLOCK)
address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
fd = os.open("swap", os.O_RDONLY | os.O_DIRECT)
request = ctypes.create_string_buffer(struct.pack("20xIQQ24x", fd, address, BLOCK))
event = ctypes.create_string_buffer(32)
reading, writing = os.pipe()


def offload():
    for _ in range(120):
        assert syscall(SUBMIT, context, ONE, ctypes.byref(ctypes.pointer(request))) == 1
        syscall(GET_EVENTS, context, ONE, ONE, event, None)
        time.sleep(0.1)
    os.write(writing, b"!")


threading.Thread(target=offload, daemon=True).start()
os.read(reading, 1)
marks.finished()
