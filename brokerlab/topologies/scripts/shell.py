"""What a script's shell commands do, as far as their text tells."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Address, IPv4Interface
from itertools import dropwhile

from brokerlab.topologies.commands import Command

_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_STEP = re.compile(rf"(?:{_QUOTED.pattern}|\\.|[<>]&|&>|[^;|&\n`()])+")
_WORD = re.compile(rf"(?:{_QUOTED.pattern}|\\.|\S)+")
_PREFIX = re.compile(r"sudo|-\w+|\w+=.*|if|then|else|while|until|do|[!{]", re.DOTALL)
"""What may stand before a program's name."""
_LAUNCHERS = ("sudo", "nohup", "exec", "env", "timeout", "nice", "setsid", "stdbuf", "xargs")
_LAUNCHERS_ARGUMENT = re.compile(r"-.*|[\d.]+[smh]?|\w+=.*", re.DOTALL)

_NETWORK_TOOLS = (
    *("ovs-vsctl", "ovs-ofctl", "ovs-appctl", "ip", "ifconfig", "route", "arp", "tc", "ethtool"),
    *("sysctl", "iptables", "nft", "echo", "grep", "sleep", "true"),
)
"""All that may run outside a host. In a lab these see only its own switches and interfaces."""
_FOR_THE_MACHINE = re.compile(
    r"(mn|service|systemctl|modprobe|insmod|rmmod|apt|apt-get|pip3?|docker|hostname \S+)( .*)?"
    r"|(user|group)(add|mod|del) .*|(add|del)user .*|(ch)?passwd.*|date (.* )?(-s|--set).*"
    r"|dhclient(?!.* -sf )( .*)?"  # Its usual script replaces /etc/resolv.conf.
    r"|(cp|ln|install) .* /etc(/\S*)?( [12&]?>.*)?|(touch|mkdir|sed (.* )?-i\S*)( .*)? /etc/.*"
    r"|find .* -(delete|exec rm)\b.*"
    r"|/etc/init\.d/.*|ovs-(ctl|dpctl).*|ip netns .*"
    r"|sysctl (.* )?(-p|--system|(?!net[./])\w[^ ]*=).*"
    r"|.*(>|tee( -a)?) ?(/proc/sys/(?!net/)|/sys/(?!class/net/)|/etc/).*"
)
_DESTRUCTIVE = ("rm", "rmdir", "mv", "shred", "truncate", "chown", "chmod")
_TEMPORARY = re.compile(r"(?!.*\.\.)/tmp/\w[\w.*/-]*")
_NEEDS_A_SCREEN = ("xterm", "wireshark", "gnome-terminal", "firefox")
_TEST = re.compile(
    r"(ping6?|fping|traceroute|tracepath|mtr|netperf|curl|wget) .*|iperf3? (.* )?-c.*"
)
_PLUMBING = re.compile(r"ifconfig \S+ (up|[\d.]+/\d+( up)?|down hw ether \S+ up)")
_CONGESTION_CONTROL = re.compile(r"\btcp_congestion_control=|> ?\S*/tcp_congestion_control")
_IFCONFIG_OPTION = re.compile(r"\b(inet|up|down|(netmask|broadcast|mtu|hw ether) \S+)\b")
_IPV6 = re.compile(r"\bip -6\b|\binet6\b|\bip a\w* add \S*:")


def _steps(text: str) -> Iterator[list[str]]:
    """The words of each program in a line, without a leading sudo."""
    for step in _STEP.findall(text):
        words = [_QUOTED.sub(lambda quoted: quoted[0][1:-1], word) for word in _WORD.findall(step)]
        while words and _PREFIX.fullmatch(words[0]):
            del words[: 2 if words[0] == "-u" else 1]
        yield from _programs(words)


def _programs(words: list[str]) -> Iterator[list[str]]:
    """The program of these words, and then those that it is told to start."""
    if not words:
        return
    first, *rest = words
    name = first if first.startswith("/etc/init.d/") else first.rpartition("/")[2]
    yield [name, *rest]
    if name in _LAUNCHERS:
        yield from _programs(list(dropwhile(_LAUNCHERS_ARGUMENT.fullmatch, rest)))
    elif name in ("sh", "bash") and len(rest) > 1 and re.fullmatch(r"-\w*c", rest[0]):
        yield from _steps(rest[1])


def program(text: str) -> str:
    """What a message calls a command, whose arguments could be secret."""
    names = [words[0] for words in _steps(text)]
    return next((name for name in names if name not in ("export", "cd")), names[0] if names else "")


def why_not_run(text: str, *, on_host: bool) -> str | None:
    for words in _steps(text):
        name, line = words[0], " ".join(words)
        if name == "ovs-vsctl" and re.search(r"\b(set|del)-controller\b", line):
            return "`ovs-vsctl` does not choose a controller here; see `apps` and `controller`"
        if name in _NEEDS_A_SCREEN:
            return f"`{name}` is not run, since it needs a screen"
        paths = [word for word in words[1:] if not re.match(r"-|[12]?>|/dev/null", word)]
        if name in _DESTRUCTIVE and not (paths and all(map(_TEMPORARY.fullmatch, paths))):
            return f"`{name}` is not run, since it would change files that the machine has"
        if _FOR_THE_MACHINE.fullmatch(line) or not (on_host or name in _NETWORK_TOOLS):
            return f"`{name}` is not run, since it could act on the machine and not on the lab"
    return None


def is_test(text: str) -> bool:
    """Whether the script waits for it to try the network."""
    lines = (" ".join(words) for words in _steps(text))
    return not text.rstrip().endswith("&") and any(map(_TEST.fullmatch, lines))


def is_inherited(command: Command) -> bool:
    """Whether it sets the machine's congestion control, which a new host starts with."""
    if command.host or not _CONGESTION_CONTROL.search(command.text):
        return False
    return all(words[0] in ("sysctl", "echo") for words in _steps(command.text))


def is_plumbing(command: Command) -> bool:
    """Whether it only gives an interface the address that a lab would give it anyway."""
    return command.is_mininets and bool(_PLUMBING.fullmatch(command.text))


def clears_address(text: str) -> bool:
    """Whether it is Mininet's way to leave an interface with none, of which ifconfig complains."""
    return bool(re.fullmatch(r"ifconfig \S+ 0(\.0\.0\.0)?/\d+( up)?", text))


def uses_ipv6(commands: Iterable[Command]) -> bool:
    return any(_IPV6.search(command.text) for command in commands)


def addresses(commands: Iterable[Command]) -> dict[str, list[IPv4Interface]]:
    """The addresses that one host's commands leave on each of its interfaces."""
    held: dict[str, list[IPv4Interface]] = defaultdict(list)
    for words in (words for command in commands for words in _steps(command.text)):
        with contextlib.suppress(ValueError, IndexError):  # Then it sets no IPv4 address.
            if words[0] == "ifconfig":
                held[words[1]] = _ifconfig_addresses(words[2:])
            elif words[0] == "ip":
                _apply_ip([word for word in words[1:] if word != "-4"], held)
    return {name: found for name, found in held.items() if found and name != "lo"}


def _ifconfig_addresses(words: list[str]) -> list[IPv4Interface]:
    written = _IFCONFIG_OPTION.sub("", " ".join(words)).split()[0]
    if written.partition("/")[0] in ("0", "0.0.0.0"):
        return []
    if "netmask" in words:
        written = f"{written.partition('/')[0]}/{words[words.index('netmask') + 1]}"
    elif "/" not in written:
        first = IPv4Address(written).packed[0]
        written += "/8" if first < 128 else "/16" if first < 192 else "/24"
    return [IPv4Interface(written)]


def _apply_ip(words: list[str], held: dict[str, list[IPv4Interface]]) -> None:
    noun, verb, *rest = words
    if not "address".startswith(noun):
        return
    interface = rest[rest.index("dev") + 1] if "dev" in rest else rest[0]
    if "flush".startswith(verb):
        held[interface] = []
        return
    written = rest[2] if rest[0] == "dev" else rest[0]
    address = IPv4Interface(written)
    if "delete".startswith(verb):
        held[interface] = [each for each in held[interface] if each.ip != address.ip]
    elif "add".startswith(verb) or verb == "replace":
        held[interface].append(address)
