"""Equal conditions for every tool: one network namespace, and one choice of CPUs."""

import fcntl
import os
import platform
import re
import socket
import struct
import sys
from pathlib import Path
from typing import NamedTuple

from . import BenchError

INSIDE_VARIABLE = "WIRECOST_BENCH_NAMESPACE"
SIOCSIFFLAGS = 0x8914
IFF_UP = 1


class Pair(NamedTuple):
    """The CPUs of a sender and its receiver."""

    tx: int
    rx: int


def enter_own_network(congestion: str) -> None:
    """Starts this program again in a new network namespace, and sets that up.

    sockperf and Open MPI have no flag for congestion control, so it is the namespace's default.
    """
    if INSIDE_VARIABLE not in os.environ:
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        command = ["unshare", "--net", *as_root, sys.executable, *sys.argv]
        os.execvpe("unshare", command, os.environ | {INSIDE_VARIABLE: "1"})
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    try:
        Path("/proc/sys/net/ipv4/tcp_congestion_control").write_text(congestion)
    except OSError as error:
        raise BenchError(
            f"cannot make `{congestion}` the congestion control: {error.strerror}; "
            "choose one that the host's net.ipv4.tcp_allowed_congestion_control lists"
        ) from error


def cpus_by_preference() -> list[int]:
    """Our CPUs: one of every core before any second thread, and CPU 0's core last among those."""

    def earlier_siblings(cpu: int) -> int:
        topology = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology")
        siblings = int((topology / "thread_siblings").read_text().replace(",", ""), 16)
        return (siblings % (1 << cpu)).bit_count()

    cpus = sorted(os.sched_getaffinity(0), key=lambda cpu: (earlier_siblings(cpu), -cpu))
    if len(cpus) < 2:
        raise BenchError("the sender and the receiver need a CPU each, and there is only one")
    return cpus


def describe() -> str:
    model = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{model[0]}, {len(os.sched_getaffinity(0))} CPUs, Linux {platform.release()}"
