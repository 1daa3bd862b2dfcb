"""The checks of `brokerlab doctor`: which programs and kernel features a lab would find."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from brokerlab import compiled
from brokerlab.brokers import installs
from brokerlab.formats.errors import CannotRun
from brokerlab.testbed.host import requirements


@dataclass(frozen=True)
class Finding:
    subject: str
    present: bool
    remedy: str
    required: bool = True


def examine() -> list[Finding]:
    if sys.platform != "linux":
        return [Finding("Linux", False, "use a virtual machine, WSL 2 or a privileged container")]
    return [
        *_programs(requirements.NETWORK, "", required=True),
        Finding(
            "Mininet's Python package",
            bool(importlib.util.find_spec("mininet")),
            f"{sys.executable} -m pip install mininet",
        ),
        Finding(
            "compiled modules, without which listeners are slower",
            compiled.is_in_use(),
            f"{requirements.install_command('gcc', 'python3-dev')}, and install brokerlab again",
            required=False,
        ),
        *_rabbitmq(),
        *_programs(requirements.PROXY, ", for `mode: haproxy`", required=False),
        *_programs(requirements.CAPTURE, ", for captures", required=False),
        *_programs(requirements.DISK, ", for `storage: disk`", required=False),
        *_programs(requirements.MOSQUITTO, ", for `broker: mosquitto`", required=False),
        *_programs({"keepalived": "keepalived"}, ", for the handover benchmark", required=False),
        *_kernel(),
    ]


def _programs(programs: Mapping[str, str], use: str, *, required: bool) -> Iterator[Finding]:
    for package in dict.fromkeys(programs.values()):
        own = {name: package for name in programs if programs[name] == package}
        remedy = requirements.install_command(package)
        yield Finding(", ".join(own) + use, not requirements.missing(own), remedy, required)


def _rabbitmq() -> Iterator[Finding]:
    try:
        install = installs.choose()
    except CannotRun as error:
        yield Finding("RabbitMQ", False, str(error))
        return
    yield Finding(f"RabbitMQ {install.version} in {install.home}", True, "")
    if not any(each.number >= (4,) for each in [install, *installs.installed()]):
        prefix = installs.USUAL_PLACES[0]
        remedy = f"sudo micromamba create -p {prefix} -c conda-forge 'rabbitmq-server>=4'"
        yield Finding("RabbitMQ 4, a much faster rival in benchmarks", False, remedy, False)


def _kernel() -> Iterator[Finding]:
    tun = Path("/dev/net/tun").exists()
    yield Finding("/dev/net/tun, for the userspace datapath", tun, "sudo modprobe tun")
    if os.geteuid():
        remedy = "run labs with sudo; `sudo brokerlab doctor` also examines the kernel"
        yield Finding("root", False, remedy, required=False)
        return
    veth = _works("ip", "link", "add", "name", "near", "type", "veth", "peer", "name", "far")
    yield Finding("namespaces and veth", veth, "sudo modprobe veth; a container needs --privileged")
    chain = "table netdev t { chain c { type filter hook egress device lo priority 0; }; }"
    yield Finding(
        "egress filters, for `blackhole`, `partition` and `loss`",
        _works("nft", chain),
        "use Linux 5.16 or later, with nftables",
        required=False,
    )
    yield Finding(
        "netem; without it a slower userspace delay line gives `delay` and `jitter`",
        _works("tc", "qdisc", "add", "dev", "lo", "root", "netem", "delay", "1ms"),
        "sudo modprobe sch_netem",
        required=False,
    )


def _works(*argv: str) -> bool:
    """Try a command in namespaces that end with it."""
    env = {"PATH": requirements.search_path()}
    command = ["unshare", "--net", "--mount", "--pid", "--fork", *argv]
    return not subprocess.run(command, env=env, capture_output=True).returncode
