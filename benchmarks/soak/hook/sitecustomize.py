"""Loaded by each Python process of a job that is to be struck. It does nothing until signalled.

The signal arms one random thread, which runs the fault at one of its next few calls, holding
whatever it holds there. Of all the threads that are armed, only the first to get that far does.
"""

import ctypes
import os
import signal
import sys
import time

ARM = signal.SIGRTMIN + 7
_MOST_CALLS, _CALL = 30, 0
_Profiler = ctypes.PYFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p
)
_folder = os.environ.get("SOAK_FAULT_DIR")
_calls_left = {}


def _claim():
    """A link is made whole or not at all."""
    is_main = sys.modules["_thread"].get_native_id() == os.getpid()
    try:
        os.symlink(f"{os.getpid()} {time.time()} {is_main:d}", f"{_folder}/struck")
    except FileExistsError:
        return False
    return True


@_Profiler
def _on_event(_object, _frame, event, _argument):
    thread = os.getpid(), sys.modules["_thread"].get_ident()
    if thread not in _calls_left:
        sys.setprofile(None)  # Or it would slow this thread down for good.
    elif event == _CALL:
        _calls_left[thread] -= 1
        if _calls_left[thread] <= 0:
            del _calls_left[thread]
            if _claim():
                with open(f"{_folder}/fault.py") as source:
                    code = compile(source.read(), source.name, "exec")
                exec(code, {"__name__": "fault", "__file__": code.co_filename})
    return 0


def _profile_all_threads():
    api = ctypes.pythonapi
    if sys.version_info >= (3, 12):
        api.PyEval_SetProfileAllThreads(_on_event, None)
        return
    for name in ("PyInterpreterState_Get", "PyInterpreterState_ThreadHead", "PyThreadState_Next"):
        getattr(api, name).restype = ctypes.c_void_p
    state = api.PyInterpreterState_ThreadHead(ctypes.c_void_p(api.PyInterpreterState_Get()))
    while state:
        api._PyEval_SetProfile(ctypes.c_void_p(state), _on_event, None)
        state = api.PyThreadState_Next(ctypes.c_void_p(state))


def _arm(_signal, _frame):
    with open(f"{_folder}/draw") as draw:
        which, calls = divmod(int(draw.read()), _MOST_CALLS)
    threads = sorted(sys._current_frames())
    _calls_left[os.getpid(), threads[which % len(threads)]] = calls
    _profile_all_threads()


if _folder:
    signal.signal(ARM, _arm)
