"""One timed run of a perftest tool, with its server on this host."""

import math
import socket
from dataclasses import dataclass

from . import BenchError
from .peers import LOOPBACK, figure
from .processes import Command, run, started
from .rounds import Figures

# What a timed run leaves out at its start and at its end.
MARGIN_S = 1


@dataclass(frozen=True)
class End:
    """A CPU, and the flags that name a device, port, GID and MTU."""

    cpu: int
    flags: Command

    @staticmethod
    def like(settings: str, cpu: int) -> "End":
        """The choices that wirecost recorded in `tx_settings` or `rx_settings`."""
        chosen = dict(word.split("=", 1) for word in settings.split() if "=" in word)
        flags = ["-d", chosen["rdma_device"], "-i", chosen["rdma_port"], "-m", chosen["path_mtu"]]
        by_gid = chosen["link_layer"] == "Ethernet"
        return End(cpu, [*flags, "-x", chosen["gid_index"]] if by_gid else flags)


def client_output(command: Command, client: End, server: End) -> str:
    with socket.create_server((LOOPBACK, 0)) as spare:
        port = spare.getsockname()[1]
    common = [*command, "--CPU-freq", "--port", port]
    with started([*common, *server.flags], [server.cpu]) as process:
        process.wait_until_listening(port)
        return run([*common, *client.flags, LOOPBACK], [client.cpu])


def measured(pattern: str, output: str) -> float:
    value = figure(pattern, output)
    if not 0 < value < math.inf:
        raise BenchError(f"perftest could not time its run; is the host busy?\n{output[-2000:]}")
    return value


def bandwidth(command: Command, client: End, server: End, seconds: int) -> Figures:
    timing = ["--duration", seconds + 2 * MARGIN_S, "--margin", MARGIN_S]
    # The usual table has two decimals, too few for a slow device.
    report = ["--report_gbits", "--output", "bandwidth"]
    output = client_output([*command, *timing, *report], client, server)
    return {"gbit_s": measured(r"^\s*([\d.]+)\s*$", output)}


def round_trip(command: Command, client: End, server: End, exchanges: int) -> Figures:
    """A counted run, because a timed one gives no median. perftest prints half the round trip."""
    output = client_output([*command, "--iters", exchanges], client, server)
    return {"rtt_us": 2 * measured(r"t_typical.*\n\s*(?:[\d.]+\s+){4}([\d.]+)", output)}
