"""What waits look like in a stack. A new library is a new row, with a recorded example."""

import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass

from hangwatch.incident.model import Frame


class Kind(enum.Enum):
    STORE = "store"
    COLLECTIVE = "collective"
    TRANSFER = "send or recv"
    DEVICE = "device"
    LAUNCHER = "launcher"
    CHILD = "child"
    POOL = "pool"
    WORKERS = "xdist workers"
    IDLE = "idle by design"
    PIPE = "pipe"
    SOCKET = "socket"
    FILE_LOCK = "file lock"
    LOCK_FILE = "lock file"
    LOCK = "lock"
    SHARED_LOCK = "lock between processes"
    JOIN = "join"
    FUTURE = "future"
    QUEUE = "queue"
    EVENT = "event"
    EVENT_LOOP = "event loop"
    EXIT = "exit"
    INPUT = "input"
    DEBUGGER = "debugger"
    SLEEP = "sleep"
    POLL = "polling loop"
    STOPPED = "stopped"
    KERNEL = "uninterruptible"
    UNKNOWN = "unknown"


COMMUNICATION = frozenset({Kind.STORE, Kind.COLLECTIVE, Kind.TRANSFER, Kind.DEVICE})


@dataclass(frozen=True)
class Row:
    """A frame that shows a wait.

    `function` must match the whole unqualified name of a Python frame whose path ends in `file`,
    or, without `file`, part of a native symbol. `calling` must match the next frame inward.
    `what` may use `function`'s groups. A `restless` wait keeps its thread busy.
    """

    name: str
    kind: Kind
    what: str
    function: str
    file: str | None = None
    calling: str | None = None
    restless: bool = False

    def match(self, frame: Frame, callee: Frame | None) -> str | None:
        """The wait in words, if `frame` shows it."""
        if self.file is None:
            found = re.search(self.function, frame.function)
        elif not re.search(rf"(?:^|/)(?:{self.file})\.py$", frame.file) or (
            self.calling and not (callee and re.fullmatch(self.calling, bare_name(callee)))
        ):
            return None
        else:
            found = re.fullmatch(self.function, bare_name(frame))
        return self.what.format(found[0], *found.groups()) if found else None


def bare_name(frame: Frame) -> str:
    return frame.function.rpartition(".")[2]


_C10D = "torch/distributed/distributed_c10d"
_COLLECTIVES = (
    r"(?:monitored_)?barrier|_?all_(?:reduce|gather|to_all)\w*|_?reduce\w*|broadcast\w*"
    r"|gather\w*|scatter\w*"
)

# The first row that matches wins, so specific rows come before general ones.
# fmt: off
NATIVE_ROWS = (
    Row("nccl-id", Kind.STORE, "the store for the NCCL unique id", r"(?:broadcast|allgather)UniqueNCCLID|nccl2::NCCLBootstrap::exchangeUniqueId"),
    Row("store-host", Kind.STORE, "the TCPStore rendezvous", r"c10d::TCPStore::waitForWorkers", restless=True),
    Row("store-connect", Kind.STORE, "the TCPStore rendezvous", r"c10d::detail::Socket::connect|c10d::TCPStore::TCPStore", restless=True),
    Row("file-store", Kind.STORE, "FileStore.{1}", r"c10d::FileStore::(get|wait)", restless=True),
    Row("gloo-connect", Kind.STORE, "gloo's connection setup", r"gloo::.*connectFullMesh|gloo::transport::tcp::Pair::(?:connect|waitUntilConnected)"),
    Row("tcp-store", Kind.STORE, "TCPStore.{1}", r"c10d::TCPStore::(get|wait|multiGet|queuePop|barrier)\b"),
    Row("store", Kind.STORE, "a c10d store", r"c10d::(?:TCPStore::doWait|(?:Hash|Prefix)Store::(?:get|wait))"),
    Row("nccl-setup", Kind.COLLECTIVE, "NCCL communicator setup", r"^p?ncclComm(?:Init(?:Rank|All|ChildComm)|Split|Shrink|Grow|WindowRegister)|^p?ncclDevCommCreate|^bootstrap(?:Init|Split)|c10d::NCCLComm::(?:create|split|shrink|waitReady)|nccl2::(?:NCCLBootstrap::createNcclComm|waitForNcclChildComm)", restless=True),
    Row("nccl-wait", Kind.DEVICE, "an NCCL operation", r"WorkNCCL::(?:wait|synchronize)|^p?nccl(?:GroupEnd|Comm(?:Destroy|Finalize|Abort|Revoke|Suspend|Resume))|c10d::NCCLComm::(?:finalize|destroy|abort)|ProcessGroupNCCL::(?:groupEnd|waitFor(?:PendingWorks|FutureOrTimeout|NcclOperation)|shutdown|finalize|abort)|nccl2::waitForNcclCompletion|AutoNcclGroup::~", restless=True),
    Row("device-sync", Kind.DEVICE, "{0}", r"^(?:cuda|cu|hip)(?:Stream|Device|Event|Ctx)Synchronize|^(?:cuda|hip)(?:Memcpy\w*|Free(?:Host)?\b)|^cuMemcpyDtoH|^hsa_signal_wait\w*", restless=True),
    Row("torch-device-sync", Kind.DEVICE, "a GPU synchronisation", r"c10::(?:cuda|hip)::(?:device_synchronize|(?:CUDA|HIP)(?:Stream|Event)::synchronize)|(?:CUDA|HIP)GuardImpl::synchronize(?:Device|Stream|Event)|at::native::_local_scalar_dense_cuda", restless=True),
    Row("ddp-backward", Kind.COLLECTIVE, "DDP's backward all_reduce", r"c10d::Reducer::(?:finalize_backward|all_reduce_local_used_map)"),
    Row("gloo-recv", Kind.TRANSFER, "recv", r"ProcessGroupGloo::RecvWork::wait"),
    Row("gloo-send", Kind.TRANSFER, "send", r"ProcessGroupGloo::SendWork::wait"),
    Row("gloo-shutdown", Kind.COLLECTIVE, "destroy_process_group", r"ProcessGroupGloo::~ProcessGroupGloo"),
    Row("ddp-setup", Kind.COLLECTIVE, "DDP's {1}", r"c10d::(?:Reducer::)?(broadcast_coalesced|verify_params_across_processes|sync_bucket_indices)"),
    Row("work", Kind.COLLECTIVE, "a collective", r"c10d::Work::wait|ProcessGroupGloo::monitoredBarrier|c10d::wait_tensor|c10::ivalue::Future::wait|PythonFutureWrapper::wait"),
)
PYTHON_ROWS = (
    Row("debugpy", Kind.DEBUGGER, "a debugger", r"_?do_wait_suspend", r"pydevd"),
    Row("pdb", Kind.DEBUGGER, "the debugger's prompt", r"_cmdloop|interaction", r"pdb"),
    Row("elastic", Kind.STORE, "torchrun's rendezvous", r"next_rendezvous|_exit_barrier|_assign_worker_ranks|_create_tcp_store", r"torch/distributed/elastic/\w+/[\w/]+", restless=True),
    Row("torchrun", Kind.LAUNCHER, "torchrun's monitor", r"_invoke_run", r"torch/distributed/elastic/agent/server/api", restless=True),
    Row("deepspeed", Kind.LAUNCHER, "the DeepSpeed launcher", r"main", r"deepspeed/launcher/(?:launch|runner)", restless=True),
    Row("torch-harness", Kind.CHILD, "MultiProcessTestCase's join", r"_join_processes", r"torch/testing/_internal/common_distributed"),
    Row("rendezvous", Kind.STORE, "the init_process_group rendezvous", r"_create_c10d_store|_\w+_rendezvous_handler", r"torch/distributed/rendezvous", restless=True),
    Row("group-setup", Kind.STORE, "{0}", r"init_process_group|new_group|split_group", _C10D, restless=True),
    Row("group-teardown", Kind.COLLECTIVE, "{0}", r"destroy_process_group", _C10D),
    Row("transfer", Kind.TRANSFER, "{0}", r"(?:send|recv)(?:_object_list)?", _C10D),
    Row("collective", Kind.COLLECTIVE, "{0}", _COLLECTIVES, _C10D),
    Row("cuda-sync", Kind.DEVICE, "torch.cuda.synchronize", r"synchronize", r"torch/cuda/(?:__init__|streams)", restless=True),
    Row("build-lock", Kind.LOCK_FILE, "torch's build lock", r"wait", r"torch/utils/file_baton", restless=True),
    Row("filelock", Kind.POLL, "a polled file lock", r"acquire", r"(?:filelock|portalocker|fasteners|lockfile)/[\w/]+", restless=True),
    Row("idle-xdist", Kind.IDLE, "its next test", r"get|_get_next_item_index|pytest_runtestloop|run_one_test", r"xdist/remote", calling=r"get|wait|receive"),
    Row("idle-execnet", Kind.IDLE, "its controller", r"integrate_as_primary_thread|serve|_thread_receiver", r"execnet/gateway_base", calling=r"wait|join|from_io"),
    Row("idle-pool", Kind.IDLE, "its next task", r"worker|_process_worker", r"multiprocess(?:ing)?/pool|concurrent/futures/process|loky/process_executor", calling=r"get"),
    Row("idle-loader", Kind.IDLE, "its next batch", r"_worker_loop|_pin_memory_loop|do_one_step", r"torch/utils/data/_utils/(?:worker|pin_memory)", calling=r"get"),
    Row("idle-executor", Kind.IDLE, "its next task", r"_worker", r"concurrent/futures/thread", calling=r"get|"),
    Row("idle-forkserver", Kind.IDLE, "its next request", r"main", r"multiprocess(?:ing)?/forkserver", calling=r"select"),
    Row("idle-tracker", Kind.IDLE, "its owner's exit", r"main", r"(?:multiprocess(?:ing)?|loky/backend)/(?:resource|semaphore)_tracker"),
    Row("idle-manager", Kind.IDLE, "its next request", r"serve_forever", r"multiprocess(?:ing)?/managers"),
    Row("xdist", Kind.WORKERS, "xdist's scheduler", r"loop_once", r"xdist/dsession", calling=r"get"),
    Row("xdist-exit", Kind.WORKERS, "xdist's shutdown", r"terminate", r"execnet/multi"),
    Row("forked", Kind.CHILD, "its forked test", r"forked_run_report", r"pytest_forked/__init__"),
    Row("loader", Kind.POOL, "a DataLoader", r"_try_get_data", r"torch/utils/data/dataloader"),
    Row("joblib", Kind.POOL, "joblib.Parallel", r"_?retrieve", r"joblib/parallel"),
    Row("pool", Kind.POOL, "a multiprocessing pool", r"wait|next|join|_terminate_pool", r"multiprocess(?:ing)?/pool"),
    Row("feeder", Kind.JOIN, "a multiprocessing queue's flush", r"_finalize_join", r"multiprocess(?:ing)?/queues"),
    Row("exit-children", Kind.EXIT, "interpreter exit", r"_exit_function", r"multiprocess(?:ing)?/util"),
    Row("exit", Kind.EXIT, "interpreter exit", r"_shutdown", r"threading"),
    Row("spawn-join", Kind.CHILD, "torch.multiprocessing's join", r"join", r"torch/multiprocessing/spawn"),
    Row("process-join", Kind.CHILD, "Process.join", r"join", r"multiprocess(?:ing)?/process"),
    Row("subprocess-wait", Kind.CHILD, "Popen.wait", r"_wait", r"subprocess"),
    Row("process-queue", Kind.PIPE, "a multiprocessing queue", r"get", r"multiprocess(?:ing)?/queues", calling=r"recv_bytes|poll"),
    Row("process-event", Kind.SHARED_LOCK, "a multiprocessing event or queue", r"wait|put|get", r"multiprocess(?:ing)?/(?:synchronize|queues)"),
    Row("future", Kind.FUTURE, "a future", r"result|exception|wait|as_completed", r"concurrent/futures/_base"),
    Row("executor-shutdown", Kind.FUTURE, "an executor's shutdown", r"shutdown", r"concurrent/futures/(?:thread|process)"),
    Row("queue-join", Kind.JOIN, "Queue.join", r"join", r"queue"),
    Row("queue", Kind.QUEUE, "Queue.{0}", r"get|put", r"queue"),
    Row("thread-join", Kind.JOIN, "Thread.join", r"join", r"threading"),
    Row("logging-lock", Kind.LOCK, "a logging lock", r"acquire|_acquireLock", r"logging/__init__"),
    Row("semaphore", Kind.LOCK, "a semaphore", r"acquire", r"threading", calling=r"wait"),
    Row("event", Kind.EVENT, "an event or condition", r"wait", r"threading"),
    Row("asyncio", Kind.EVENT_LOOP, "an idle event loop", r"_run_once", r"asyncio/base_events", calling=r"select"),
    Row("server", Kind.SOCKET, "a server's loop", r"serve_forever", r"socketserver", calling=r"select"),
    Row("getpass", Kind.INPUT, "a password prompt", r"_raw_input", r"getpass"),
)
# fmt: on

# Threads that never do a job's work, however busy they are.
HOUSEKEEPING_THREADS = re.compile(
    r"gloo_tcp_loop|pt_workerserver|pt_tcpstore\w*|pt_nccl_\w+|NCCL .*|cuda-EvtHandlr|cuda0\w+|ZMQbg/.*"
    r"|jemalloc_bg_thd|tensorpipe.*|TP_\w+"
)
HOUSEKEEPING_FRAMES = re.compile(
    r"execnet/gateway_base\.py:_thread_receiver|/pool\.py:_handle_(?:workers|results)"
    r"|tqdm/_monitor\.py:|pytest_(?:timeout|rerunfailures)\.py:"
    r"|/wandb/|/sentry_sdk/|/tensorboard/"
    r"|/elastic/(?:timer|rendezvous/utils\.py|multiprocessing/tail_log\.py)|/pydevd"
    r"|common_distributed\.py:_event_listener|/compile_worker/|_inductor/async_compile\.py:run"
)
# Native threads that wake only to do a collective.
COLLECTIVE_THREADS = re.compile(r"pt_gloo_runloop")
# Threads that exist only once a process has joined a process group.
RANK_THREADS = re.compile(r"gloo_tcp_loop|pt_gloo_runloop|pt_nccl_\w+")

_PLUMBING = re.compile(
    r"^<|/lib(?:64)?/python\d[\d.]*t?/(?!site-packages|dist-packages)"
    r"|/(?:torch|deepspeed|filelock|portalocker|fasteners|lockfile|joblib|loky|multiprocess"
    r"|execnet|xdist|pytest_forked|debugpy|py/_process)/"
)


def _first_match(rows: Sequence[Row], frames: Sequence[Frame]) -> tuple[Row, str] | None:
    nothing = Frame(function="", file="")
    # Outermost first: all_gather_object says more than the all_gather inside it.
    calls = list(zip(frames, [nothing, *frames], strict=False))[::-1]
    for row in rows:
        for frame, callee in calls:
            if (what := row.match(frame, callee)) is not None:
                return row, what
    return None


def match_python(frames: Sequence[Frame]) -> tuple[Row, str] | None:
    """Only the library calls at the top count: a wait further out has called back into work."""
    top = []
    for frame in (frame for frame in frames if not frame.native):
        if frame.user or not _PLUMBING.search(frame.file):
            break
        top.append(frame)
    return _first_match(PYTHON_ROWS, top)


def match_native(frames: Sequence[Frame]) -> tuple[Row, str] | None:
    return _first_match(NATIVE_ROWS, [frame for frame in frames if frame.native])
