"""Packet captures of links, taken by tcpdump at the switch's end."""

import os
import re
import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from brokerlab.formats import files
from brokerlab.formats.events.log import EventLog
from brokerlab.testbed.host.processes import wait_until
from brokerlab.testbed.network.network import Network
from brokerlab.topologies.topology import Link

_BUFFER_KIB = 65_536


def tcpdump(interface: str) -> list[str]:
    """A command that writes a pcap stream to its standard output, packet by packet."""
    buffering = ["--immediate-mode", "--packet-buffered", f"--buffer-size={_BUFFER_KIB}"]
    # The buffer is cut into slots of the snapshot length, which need only hold a whole frame.
    return ["tcpdump", "-Z", "root", "-n", *buffering, "-s", "2048", "-i", interface, "-w", "-"]


def create_pcap(path: Path) -> int:
    """The descriptor of a new file. Packets hold logins, so only the caller reads it."""
    return files.create_new(path, 0o600)


@contextmanager
def capturing(
    network: Network, links: Sequence[Link], folder: Path, events: EventLog
) -> Iterator[None]:
    """Save each link's packets in the folder, as LINK.pcap."""
    running = []
    for link in links:
        files.make_subfolder(folder)
        output = create_pcap(folder / f"{link.name}.pcap")
        argv, name = tcpdump(link.far.interface), f"capture-{link.name}"
        running.append(network.start(link.far.host, argv, name=name, output=output))
        os.close(output)
    wait_until(
        lambda: all("listening on" in each.tail() for each in running), "tcpdump", 60, network.check
    )
    yield
    for process in running:
        process.signal(signal.SIGINT)
        process.wait()
        if not re.search(r"\b0 packets dropped by kernel", process.tail()):
            events.warn(f"{process.name} is incomplete; see logs/{process.log.name}")
