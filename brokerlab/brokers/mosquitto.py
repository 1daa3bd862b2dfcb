"""One Mosquitto broker's files and command, and the checks of a user's password and ACL files."""

import base64
import hashlib
import re
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from brokerlab.brokers.certificates import TlsFiles
from brokerlab.brokers.definitions import USER, Login

PORT = 1883
TLS_PORT = 8883
GREETING = b"\x10\x0c\x00\x04MQTT\x04\x02\x00\x3c\x00\x00"
"""A CONNECT with no id and no login. Taken or refused, it draws a CONNACK."""
CONNACK = b"\x20\x02"
DATABASE, PID_FILE = "mosquitto.db", "mosquitto.pid"
MAX_FILE_BYTES = 16 << 20
BRIDGE_STATE = "$SYS/broker/connection/{}/state"

DEFAULTS = {
    "allow_anonymous": "false",
    # Past 1,000, its default, Mosquitto drops what it has acknowledged.
    "max_queued_messages": "1000000",
    "max_inflight_messages": "1000",
    "persistence": "true",
    "autosave_interval": "1",
    "set_tcp_nodelay": "true",
    # Each probe of a controller or a proxy would take two lines.
    "connection_messages": "false",
}
OWNED_SETTINGS = (
    *("listener", "port", "bind_address", "bind_interface", "protocol", "mount_point", "user"),
    *("password_file", "acl_file", "per_listener_settings", "use_username_as_clientid"),
    *("persistence_location", "persistence_file", "pid_file", "log_dest", "include_dir"),
    *("connection", "address", "addresses", "topic", "auth_plugin", "plugin"),
)
"""The keys of mosquitto.conf that a lab depends on, or that would reach outside it."""
TLS_SETTINGS = ("cafile", "capath", "certfile", "keyfile", "require_certificate", "psk_hint")

_HASH = re.compile(r"\$6\$[\w+/=]+\$[\w+/=]+|\$7\$\d+\$[\w+/=]+\$[\w+/=]+", re.ASCII)
_RULE = re.compile(r"(?:topic|pattern) (?:(?:read|write|readwrite|deny) (.+)|([^ ]+))")
_UNIT_S = {"s": 1, "h": 3600, "d": 86_400, "w": 604_800, "m": 2_592_000, "y": 31_536_000}
_ITERATIONS = 101  # as mosquitto_passwd


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        if not path.is_file():
            raise ValueError(f"there is no file {path}")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB")
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text") from None
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if "\0" in line:
            raise ValueError(f"{path} is not UTF-8 text")
        if line and not line.startswith("#"):
            yield number, line


def read_passwords(path: Path) -> list[str]:
    """The entries of a file that `mosquitto_passwd` wrote. Raises ValueError."""
    entries = []
    for number, line in _lines(path):
        user, _, digest = map(str.strip, line.partition(":"))
        if not (user and _HASH.fullmatch(digest)):
            raise ValueError(
                f"{path}:{number}: expected `user:hash`; `mosquitto_passwd -U` hashes a file of "
                "plain passwords"
            )
        if user == USER:
            raise ValueError(f"{path}:{number}: the lab needs the user name `{USER}` for itself")
        entries.append(f"{user}:{digest}")
    return entries


def read_acl(path: Path) -> list[str]:
    """The rules of an ACL file. Raises ValueError."""
    rules = []
    for number, line in _lines(path):
        keyword, *rest = line.split(None, 1)
        if keyword.lower() != "user":
            rest = "".join(rest).split(None, 1)
            rest[:-1] = [word.lower() for word in rest[:-1]]
        rule = " ".join([keyword.lower(), *rest])
        if found := _RULE.fullmatch(rule):
            *inner, last = (found[1] or found[2]).split("/")
            wild = [level for level in (*inner, last) if "+" in level or "#" in level]
            if "#" in inner or set(wild) - {"+", "#"}:
                raise ValueError(f"{path}:{number}: `+` is a whole level, and `#` the last one")
        elif not rule.startswith("user "):
            raise ValueError(
                f"{path}:{number}: expected `user NAME`, or `topic` or `pattern`, then one of "
                "read, write, readwrite and deny, then a topic"
            )
        rules.append(rule)
    return rules


def listener_settings(settings: Mapping[str, str], folder: Path) -> dict[str, object]:
    """The keys of a listener's config that depend on its broker's."""
    keys: dict[str, object] = {
        "backlog_limit": queue_limit(settings),
        "pid_file": folder / PID_FILE,
    }
    if {**DEFAULTS, **settings}["persistence"] in ("true", "1"):
        keys["database"] = folder / DATABASE
    return keys


def lab_acl(path: Path, user: str = USER) -> list[str]:
    """The rules of a user's ACL file, and then those that let the lab's own user do anything."""
    rules = read_acl(path)
    # `#` leaves out $-topics, and a session loses what the user who resumes it may not read.
    filters = [found[1] or found[2] for found in map(_RULE.fullmatch, rules) if found]
    roots = {"$SYS", *(each.split("/")[0] for each in filters if each.startswith("$"))}
    own_filters = ["#", *(f"{root}/#" for root in sorted(roots))]
    return [*rules, f"user {user}", *(f"topic readwrite {each}" for each in own_filters)]


def number_setting(settings: Mapping[str, str], key: str) -> int:
    """A limit as it is in force. 0 is none."""
    value = {**DEFAULTS, **settings}.get(key, "")
    return int(value) if value.isdecimal() else 0


def session_expiry_s(settings: Mapping[str, str]) -> int:
    """The longest that a broker keeps a session without its client. 0 is for ever."""
    found = re.fullmatch(r"(\d+)([shdwmy])", settings.get("persistent_client_expiration", ""))
    return int(found[1]) * _UNIT_S[found[2]] if found else 0


def queue_limit(settings: Mapping[str, str]) -> int:
    """The most messages that a session may come to hold, queued and in flight."""
    limits = {**DEFAULTS, **settings}
    queued = limits["max_queued_messages"]
    return int(queued) + 0xFFFF if queued.isdecimal() and int(queued) else 1 << 62


def weakening(settings: Mapping[str, str]) -> list[str]:
    """The keys that let a broker drop a message which it would keep with the lab's defaults."""
    queued = number_setting(settings, "max_queued_messages")
    weak = {
        "persistence": settings.get("persistence") in ("false", "0"),
        "autosave_interval": number_setting(settings, "autosave_interval") != 1,
        "max_queued_messages": 0 < queued < int(DEFAULTS["max_queued_messages"]),
        "persistent_client_expiration": session_expiry_s(settings) > 0,
        "max_qos": settings.get("max_qos") == "0",
    }
    limits = ("max_queued_bytes", "memory_limit", "message_size_limit")
    weak |= {key: number_setting(settings, key) > 0 for key in limits}
    return [key for key in settings if weak.get(key)]


def password_entry(login: Login) -> str:
    salt = secrets.token_bytes(12)
    digest = hashlib.pbkdf2_hmac("sha512", login.password.encode(), salt, _ITERATIONS)
    encoded = b"$".join(map(base64.b64encode, (salt, digest))).decode()
    return f"{login.user}:$7${_ITERATIONS}${encoded}"


@dataclass(frozen=True)
class Node:
    host: str
    folder: Path
    login: Login
    settings: Mapping[str, str] = field(default_factory=dict)
    passwords: Path | None = None
    acl: Path | None = None
    hub: str | None = None
    """The address of the broker that it keeps a two-way bridge to."""
    tls: TlsFiles | None = None
    """With TLS, the plain port is open on loopback only."""

    @property
    def argv(self) -> list[str]:
        return ["mosquitto", "-c", str(self.folder / "mosquitto.conf")]

    def config(self) -> str:
        settings = {
            "user": "root",  # or it could not read the lab's private folder
            "log_dest": "stderr",
            "persistence_location": str(self.folder),
            "pid_file": str(self.folder / PID_FILE),
            "password_file": str(self.folder / "passwords"),
            **({"acl_file": str(self.folder / "acl")} if self.acl else {}),
            **DEFAULTS,
            **self.settings,
        }
        # A key about a listener belongs to the last one before it.
        listeners = [("listener", str(PORT))]
        if self.tls:
            listeners = [("listener", f"{PORT} 127.0.0.1"), ("listener", str(TLS_PORT))]
            settings |= {"certfile": str(self.tls.certificate), "keyfile": str(self.tls.key)}
        if self.hub:
            settings |= {
                "connection": self.host,
                "address": f"{self.hub}:{TLS_PORT if self.tls else PORT}",
                "topic": "# both 2",
                "remote_clientid": self.host,
                "remote_username": self.login.user,
                "remote_password": self.login.password,
                "cleansession": "false",
                # The least that Mosquitto takes for each.
                "keepalive_interval": "5",
                "restart_timeout": "1 1",  # after one number alone, 2.0.11 still waits 5 s
            }
            if self.tls:
                settings["bridge_cafile"] = str(self.tls.ca)
        logged = [("log_type", level) for level in ("error", "warning", "notice")]
        lines = [*logged, *listeners, *settings.items()]
        return "".join(f"{key} {value}\n" for key, value in lines)

    def write(self) -> None:
        self.folder.mkdir(mode=0o700)
        passwords = read_passwords(self.passwords) if self.passwords else []
        files = {
            "mosquitto.conf": self.config(),
            "passwords": "\n".join([*passwords, password_entry(self.login), ""]),
            "acl": "\n".join([*(lab_acl(self.acl, self.login.user) if self.acl else []), ""]),
        }
        for name, text in files.items():
            (self.folder / name).touch(0o600)
            (self.folder / name).write_text(text, "utf-8")
