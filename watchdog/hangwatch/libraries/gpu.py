"""NCCL, CUDA and their ROCm twins, with torch's native calls into them."""

from hangwatch.libraries.rules import (
    Kind,
    Library,
    Precedence,
    ThreadRule,
    ThreadTrait,
    Trait,
    WaitRule,
)

# A process that has loaded one of these may use a GPU.
SHARED_OBJECTS = rb"/lib(?:cudart|cuda\.|nccl|rccl|amdhip64|hsa-runtime)"

LIBRARY = Library(
    precedence=Precedence.DRIVER,
    waits=(
        WaitRule("nccl-id", Kind.STORE, "the store for the NCCL unique id", r"(?:broadcast|allgather)UniqueNCCLID|nccl2::NCCLBootstrap::exchangeUniqueId", traits=Trait.AWAITS_RANK_ZERO),
        WaitRule("nccl-setup", Kind.COLLECTIVE, "NCCL communicator setup", r"^p?ncclComm(?:Init(?:Rank|All|ChildComm)|Split|Shrink|Grow|WindowRegister)|^p?ncclDevCommCreate|^bootstrap(?:Init|Split)|c10d::NCCLComm::(?:create|split|shrink|waitReady)|nccl2::(?:NCCLBootstrap::createNcclComm|waitForNcclChildComm)", traits=Trait.RESTLESS | Trait.SPINS),
        WaitRule("nccl-wait", Kind.DEVICE, "an NCCL operation", r"WorkNCCL::(?:wait|synchronize)|^p?nccl(?:GroupEnd|Comm(?:Destroy|Finalize|Abort|Revoke|Suspend|Resume))|c10d::NCCLComm::(?:finalize|destroy|abort)|ProcessGroupNCCL::(?:groupEnd|waitFor(?:PendingWorks|FutureOrTimeout|NcclOperation)|shutdown|finalize|abort)|nccl2::waitForNcclCompletion|AutoNcclGroup::~", traits=Trait.RESTLESS | Trait.SPINS | Trait.AWAITS_RANKS),
        WaitRule("device-sync", Kind.DEVICE, "{0}", r"^(?:cuda|cu|hip)(?:Stream|Device|Event|Ctx)Synchronize|^(?:cuda|hip)(?:Memcpy\w*|Free(?:Host)?\b)|^cuMemcpyDtoH|^hsa_signal_wait\w*", traits=Trait.RESTLESS | Trait.SPINS),
        WaitRule("device-launch", Kind.DEVICE, "{0}", r"^(?:cuda|cu|hip)(?:(?:Ext)?(?:Module)?Launch\w*Kernel\w*|GraphLaunch)", traits=Trait.RESTLESS | Trait.SPINS),
        WaitRule("torch-device-sync", Kind.DEVICE, "a GPU synchronisation", r"c10::(?:cuda|hip)::(?:device_synchronize|(?:CUDA|HIP)(?:Stream|Event)::synchronize)|(?:CUDA|HIP)GuardImpl::synchronize(?:Device|Stream|Event)|at::native::_local_scalar_dense_cuda", traits=Trait.RESTLESS | Trait.SPINS),
        WaitRule("nccl", Kind.DEVICE, "NCCL", r"/lib(?:[nr]ccl|nvshmem)[^/]*$", traits=Trait.RESTLESS | Trait.SPINS | Trait.GENERIC | Trait.WHOLE_LIBRARY),
        WaitRule("nccl-proxy", Kind.DEVICE, "NCCL", r"^ncclProxyProgress", traits=Trait.RESTLESS | Trait.SPINS | Trait.GENERIC),
        WaitRule("driver", Kind.DEVICE, "the GPU driver", r"/lib(?:cuda(?:rt)?|amdhip64|hsa-runtime64)[-.][^/]*$", traits=Trait.RESTLESS | Trait.SPINS | Trait.GENERIC | Trait.WHOLE_LIBRARY),
    ),
    # A kernel that was not built for the GPU is compiled at its first launch, which takes minutes.
    work=r"/lib(?:nvidia-(?:ptxjitcompiler|nvvm|gpucomp)|nvrtc|nvJitLink|amd_comgr|hiprtc)",
    threads=(
        ThreadRule(r"pt_nccl_\w+", ThreadTrait.BACKGROUND | ThreadTrait.IN_A_GROUP),
        ThreadRule(r"NCCL .*|cuda-EvtHandlr|cuda0\w+", ThreadTrait.BACKGROUND),
    ),
)  # fmt: skip
