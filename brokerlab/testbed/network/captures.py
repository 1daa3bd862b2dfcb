"""Packet captures of links, taken by tcpdump at the switch's end."""

import os
import re
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from brokerlab.testbed.host import sudo_user
from brokerlab.topologies.topology import Link

if TYPE_CHECKING:
    from brokerlab.testbed.lab import Lab

_BUFFER_KIB = 65_536


def tcpdump(interface: str) -> list[str]:
    """A command that writes a pcap stream to its standard output, packet by packet."""
    buffering = ["--immediate-mode", "--packet-buffered", f"--buffer-size={_BUFFER_KIB}"]
    # The buffer is cut into slots of the snapshot length, which need only hold a whole frame.
    return ["tcpdump", "-Z", "root", "-n", *buffering, "-s", "2048", "-i", interface, "-w", "-"]


def create_pcap(path: Path) -> int:
    """The descriptor of a new file. Packets hold logins, so only the caller reads it."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    sudo_user.give(path)
    return descriptor


@contextmanager
def capturing(lab: "Lab", links: Sequence[Link]) -> Iterator[None]:
    """Save each link's packets as captures/LINK.pcap."""
    running = []
    for link in links:
        sudo_user.make_folder(lab.folder / "captures")
        output = create_pcap(lab.folder / "captures" / f"{link.name}.pcap")
        argv, name = tcpdump(link.far.interface), f"capture-{link.name}"
        running.append(lab.network.start(None, argv, name=name, output=output))
        os.close(output)
    lab.wait_until(lambda: all("listening on" in each.tail() for each in running), "tcpdump")
    yield
    for process in running:
        process.signal(signal.SIGINT)
        process.wait()
        if not re.search(r"\b0 packets dropped by kernel", process.tail()):
            lab.events.warn(f"{process.name} is incomplete; see logs/{process.log.name}")
