"""Mininet as a lab uses it."""

import re
import subprocess
from collections.abc import Sequence
from typing import Any

from mininet.log import output
from mininet.net import Mininet
from mininet.node import OVSSwitch

from brokerlab.formats.errors import CannotRun
from brokerlab.testbed.host import requirements
from brokerlab.testbed.host.processes import wait_until

_SPARE_S = 30
_RATE = re.compile(r"[\d.]+ \w+/sec")


class LabMininet(Mininet):  # type: ignore[misc]
    def __init__(self) -> None:
        Mininet.inited = True  # Its first-time set-up raises the whole machine's sysctls.
        super().__init__(controller=None, switch=OVSSwitch, build=False)

    def iperf(
        self,
        hosts: Sequence[Any] | None = None,
        l4Type: str = "TCP",
        udpBw: str = "10M",
        fmt: str | None = None,
        seconds: float = 5,
        port: int = 5001,
    ) -> list[str]:
        """The rates that the server and the client saw, after `udpBw` for UDP, as Mininet's.

        That one kills every iperf, needs telnet, and waits for a line that iperf no longer prints.
        """
        requirements.demand({"iperf": "iperf"})
        if l4Type not in ("TCP", "UDP"):
            raise ValueError(f"l4Type is TCP or UDP, not {l4Type!r}")
        client, server = hosts or (self.hosts[0], self.hosts[-1])
        output(f"*** Iperf: testing {l4Type} bandwidth between {client} and {server}\n")
        is_udp = l4Type == "UDP"
        iperf = ["iperf", "-p", str(port), *(["-f", fmt] if fmt else [])]
        iperf += ["-u"] if is_udp else []
        sending = [
            *iperf,
            "-t",
            str(seconds),
            "-c",
            server.IP(),
            *(["-b", udpBw] if is_udp else []),
        ]
        pipes = {"stderr": subprocess.STDOUT, "text": True}
        programs = [server.popen([*iperf, "-s", "-P", "1"], **pipes)]
        try:
            listening = ["ss", "-Hlnu" if is_udp else "-Hlnt", f"sport = :{port}"]
            wait_until(lambda: server.pexec(listening)[0], f"iperf on {server}", _SPARE_S)
            programs.append(client.popen(sending, **pipes))
            rates = [_rate(program, seconds + _SPARE_S) for program in reversed(programs)][::-1]
        finally:
            for program in programs:
                program.kill()
                program.communicate()
        results = [udpBw, *rates] if is_udp else rates
        output(f"*** Results: {results}\n")
        return results


def _rate(program: "subprocess.Popen[str]", timeout_s: float) -> str:
    try:
        printed = program.communicate(timeout=timeout_s)[0]
    except subprocess.TimeoutExpired:
        raise CannotRun("iperf did not finish; can the two hosts reach each other?") from None
    if not (rates := _RATE.findall(printed)):
        raise CannotRun(f"iperf measured nothing: {printed.strip()}")
    return str(rates[-1])
