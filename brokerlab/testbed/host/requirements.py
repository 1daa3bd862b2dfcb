"""What a lab needs of the machine, and the command that supplies each missing thing."""

import importlib.util
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from brokerlab.formats.errors import CannotRun

# Program -> the Debian package that holds it.
NETWORK = {
    "mnexec": "mininet",
    "ifconfig": "net-tools",
    "ovs-vswitchd": "openvswitch-switch",
    "ovsdb-server": "openvswitch-switch",
    "ovs-vsctl": "openvswitch-switch",
    "ip": "iproute2",
    "tc": "iproute2",
    "ethtool": "ethtool",
    "nft": "nftables",
    "setpriv": "util-linux",
    "openssl": "openssl",
}
PROXY = {"haproxy": "haproxy"}
MOSQUITTO = {"mosquitto": "mosquitto"}
VRRP = {"keepalived": "keepalived"}
DISK = {"mkfs.ext4": "e2fsprogs"}
CAPTURE = {"tcpdump": "tcpdump"}

SETUP_SCRIPT = Path(__file__).with_name("setup.sh")
NOT_LINUX = "a lab needs Linux; use a virtual machine, WSL 2 or a privileged container"

_SYSTEM_FOLDERS = ("/usr/local/sbin", "/usr/sbin", "/sbin")


def search_path(first: str | None = None) -> str:
    """PATH, with the folders of system programs that a user's often lacks."""
    folders = os.environ.get("PATH", os.defpath).split(os.pathsep)
    return os.pathsep.join(dict.fromkeys([*([first] if first else []), *folders, *_SYSTEM_FOLDERS]))


def missing(programs: Mapping[str, str]) -> list[str]:
    return [name for name in programs if not shutil.which(name, path=search_path())]


def install_command(*packages: str) -> str:
    return f"sudo apt-get install {' '.join(dict.fromkeys(packages))}"


def demand(programs: Mapping[str, str]) -> None:
    """Raise CannotRun, with the remedy, unless a lab that uses these programs can start."""
    if sys.platform != "linux":
        raise CannotRun(NOT_LINUX)
    if os.geteuid():
        raise CannotRun("a lab needs root, to make network namespaces; run this with sudo")
    if absent := missing(programs):
        remedy = install_command(*(programs[name] for name in absent))
        raise CannotRun(f"not installed: {', '.join(absent)}; run `{remedy}` or `brokerlab setup`")
    if not importlib.util.find_spec("mininet"):
        raise CannotRun(f"Mininet is not installed; run `{sys.executable} -m pip install mininet`")
    os.environ["PATH"] = search_path()
