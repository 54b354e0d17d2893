"""Reads the kernel's facts: /proc, memory, sockets, system calls, permissions and GPUs."""
