"""Where we run, and how a permission is granted there. It chooses words, and never behaviour."""

import os
import re
from typing import Literal, NamedTuple

from hangwatch.linux import procfs

YAMA_SCOPE = "/proc/sys/kernel/yama/ptrace_scope"

# "docker" stands for any container outside Kubernetes, since Podman and nerdctl take its flags.
Platform = Literal["host", "docker", "kubernetes"]


class Place(NamedTuple):
    """Each remedy completes "to fix it, ...". `may_set_yama` is about gVisor's own setting."""

    platform: Platform
    is_root: bool
    is_gvisor: bool = False
    may_set_yama: bool = False

    def to_gain_capability(self) -> str:
        """A container's added capabilities are lost by any user but root."""
        if self.platform == "kubernetes":
            user = "" if self.is_root else ", and securityContext.runAsUser to 0"
            return f'set the container\'s securityContext.capabilities.add to ["SYS_PTRACE"]{user}'
        if self.platform == "docker":
            user = "" if self.is_root else " --user root"
            return f"start the container with `--cap-add SYS_PTRACE{user}`"
        if self.is_root:
            return "leave hangwatch CAP_SYS_PTRACE (in a systemd unit, CapabilityBoundingSet=)"
        return "run hangwatch as root"

    def to_pass_yama(self, scope: int, needed: int) -> str:
        """The setting is the host's, and no container may change it. gVisor has one of its own."""
        setting, lowering = f"kernel.yama.ptrace_scope={needed}", f"`echo {needed} > {YAMA_SCOPE}`"
        if scope >= 3:
            where = {"host": "", "docker": " on the host", "kubernetes": " on the node"}
            return f"change it to {setting} in /etc/sysctl.d{where[self.platform]}, and reboot"
        if self.may_set_yama:
            return f"run {lowering}, which changes only this gVisor sandbox"
        if self.is_gvisor and not self.is_root:
            return f"run {lowering} as this gVisor sandbox's root, or {self.to_gain_capability()}"
        if self.platform == "host":
            return f"run `sudo sysctl {setting}`, or {self.to_gain_capability()}"
        return self.to_gain_capability()

    def to_allow_call(self, call: str) -> str:
        if self.platform == "host":
            return f"allow {call} in that filter (in a systemd unit, add SystemCallFilter={call})"
        lifting = {
            "docker": "start it with `--security-opt seccomp=unconfined`",
            "kubernetes": "set its securityContext.seccompProfile.type to Unconfined",
        }
        return f"allow {call} in the container's seccomp profile, or {lifting[self.platform]}"

    def to_pass_security_module(self) -> str:
        where = "the" if self.platform == "host" else "the container's"
        return f"allow ptrace in {where} AppArmor or SELinux policy"


def _platform(is_gvisor: bool) -> Platform:
    if "KUBERNETES_SERVICE_HOST" in os.environ or os.path.exists("/var/run/secrets/kubernetes.io"):
        return "kubernetes"
    # These come before the cgroup, which is the pod's for Docker inside a pod too.
    if os.path.exists("/.dockerenv") or os.path.exists("/run/.containerenv"):
        return "docker"
    if b"kubepods" in procfs.read("/proc/self/cgroup"):
        return "kubernetes"
    return "docker" if is_gvisor or _has_container_mounts() else "host"


def _has_container_mounts() -> bool:
    """Either alone is found on hosts too: on a live system, or in a hardened service."""
    mounts = procfs.read("/proc/self/mounts", 1 << 20)
    return all(re.search(line, mounts) for line in (rb" / overlay ", rb" /proc/sys proc ro"))


def here() -> Place:
    is_gvisor = bool(re.search(rb"vmlinuz-\S*-gvisor", procfs.read("/proc/cmdline")))
    may_set_yama = is_gvisor and os.access(YAMA_SCOPE, os.W_OK)
    return Place(_platform(is_gvisor), os.geteuid() == 0, is_gvisor, may_set_yama)
