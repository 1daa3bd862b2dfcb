"""A user's rabbitmq.conf or mosquitto.conf, sorted into what a lab applies and what it leaves out.

Messages name keys and lines, and never a value, which could be a secret.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from brokerlab.brokers import mosquitto, rabbitmq, rabbitmq_check
from brokerlab.brokers.installs import Install
from brokerlab.formats.files import read_bounded

MAX_FILE_BYTES = 1 << 20

_OWNED = "the lab sets these itself"
_OUTSIDE = "these name a file, program or secret from outside the lab"
_NO_EFFECT = "these have no effect on this release"
_KEY = r"[A-Za-z_][\w.-]{0,200}"
_OUTSIDE_WORDS = re.compile(r"(file|dir|directory|path|password|secret|token)(?=[._]|$)|plugin")

# Where a node listens, whom it joins, who may log in, and where it logs and stores.
_RABBITMQ_OWNED = (
    *rabbitmq.OWNED_SETTINGS,
    *("listeners", "ssl_options", "ssl_cert_login_from", "ssl_cert_login_san_type"),
    *("ssl_cert_login_san_index", "proxy_protocol", "distribution", "log", "disk_free_limit"),
    *("auth_backends", "auth_mechanisms", "loopback_users", "credential_validator"),
    *("default_users", "default_user_tags", "default_permissions", "anonymous_login_user"),
    *("anonymous_login_pass", "management.load_definitions", "management.listener"),
    *("management.ssl", "management.tcp.ip", "management.disable_basic_auth"),
)
_RABBITMQ_PLUGINS = {
    **{name: f"rabbitmq_{name}" for name in ("management", "prometheus", "stream", "amqp1_0")},
    **{name: f"rabbitmq_{name}" for name in ("mqtt", "stomp", "shovel", "federation")},
    **{f"web_{name}": f"rabbitmq_web_{name}" for name in ("mqtt", "stomp", "amqp")},
    **{f"auth_{n}": f"rabbitmq_auth_backend_{n}" for n in ("ldap", "http", "oauth2", "cache")},
    "management_agent": "rabbitmq_management",
    "trust_store": "rabbitmq_trust_store",
    "event_exchange": "rabbitmq_event_exchange",
}
"""The plugin that reads each family of keys."""

_MOSQUITTO_OWNED = re.compile(
    # Listeners and TLS, logs, who may log in, and bridges.
    r"socket_domain|websockets_.*|tls_.*|ciphers.*|use_(identity|subject)_as_username|keyform"
    r"|log_.*|connection_messages|clientid_prefixes|auth_opt_.*"
    r"|(bridge|remote|local)_.*|clientid|username|cleansession|keepalive_interval|idle_timeout"
    r"|notification.*|restart_timeout|round_robin|start_type|threshold|try_private"
)
_MOSQUITTO_OBSOLETE = ("retry_interval", "store_clean_interval", "max_log_entries", "trace_level")
_OF_ONE_LISTENER = ("max_connections", "max_qos", "max_topic_alias")
_OF_ONE_LISTENER_IF_ASKED = ("allow_anonymous", "allow_zero_length_clientid", "auto_id_prefix")


@dataclass
class ConfigFile:
    path: Path
    settings: dict[str, str] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    """Where each setting stands."""
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """Keys, by the reason."""

    def add(self, line: int, key: str, value: str, reason_to_leave_out: str | None) -> None:
        if reason_to_leave_out:
            self.left_out.setdefault(reason_to_leave_out, []).append(key)
        else:
            self.settings[key], self.lines[key] = value, line

    @property
    def warning(self) -> str | None:
        groups = [
            f"{', '.join(f'`{key}`' for key in dict.fromkeys(keys))} ({reason})"
            for reason, keys in self.left_out.items()
        ]
        return f"left out of {self.path.name}: {'; '.join(groups)}" if groups else None


def read_rabbitmq(path: Path, plugins: Collection[str], install: Install | None) -> ConfigFile:
    """`plugins` are those that the lab enables. Raises ValueError."""
    config = ConfigFile(path)
    for number, line in _lines(path):
        if found := re.fullmatch(rf"({_KEY})\s*=\s*('[^']*'|[^#]*)\s*(#.*)?", line, re.ASCII):
            key, value = found[1], found[2].strip()
            config.add(number, key, value, _rabbitmq_reason(key, value, plugins, install))
        elif line.split()[0] == "include":
            config.add(number, "include", "", _OUTSIDE)
        elif line.startswith(("[", "%")):
            raise ValueError(
                f"{path}:{number}: this looks like Erlang terms, as in advanced.config; "
                "rabbitmq.conf has `key = value` lines"
            )
        else:
            raise ValueError(f"{path}:{number}: a line of rabbitmq.conf is `key = value`")
    return config


def _rabbitmq_reason(
    key: str, value: str, plugins: Collection[str], install: Install | None
) -> str | None:
    if any(f"{key}.".startswith(f"{family}.") for family in _RABBITMQ_OWNED):
        return _OWNED
    plugin = _RABBITMQ_PLUGINS.get(key.partition(".")[0])
    if plugin and plugin not in plugins:
        return f"`plugins` does not list {plugin}"
    is_path = re.match(r"""['"]?(\.{0,2}|~)/.""", value) and key != "management.path_prefix"
    is_login = key.startswith("auth_") or re.search(r"\.(default_(user|pass)|listeners\.ssl)", key)
    if _OUTSIDE_WORDS.search(key) or is_path or is_login or ".ssl" in key or "$(" in value:
        return _OUTSIDE
    if install and rabbitmq_check.why_ignored(install, key, value):
        return _NO_EFFECT
    return None


def read_mosquitto(path: Path) -> ConfigFile:
    """A listener's own keys are taken from that on port 1883, or else the first.

    Raises ValueError.
    """
    entries = []
    for number, line in _lines(path):
        # Mosquitto reads one word of every value that a lab applies, and passes over the rest.
        key, value, *_ = [*line.split(), ""]
        if not re.fullmatch(_KEY, key, re.ASCII) or value == "=":
            raise ValueError(f"{path}:{number}: a line of mosquitto.conf is `key value`")
        entries.append((number, key, value))
    ports = [value for _, key, value in entries if key in ("listener", "port")]
    chosen = str(mosquitto.PORT) if str(mosquitto.PORT) in ports else next(iter(ports), None)
    scoped: tuple[str, ...] = _OF_ONE_LISTENER
    config, port = ConfigFile(path), chosen
    for number, key, value in entries:
        if key in ("listener", "port"):
            port = value
        elif (key, value) == ("per_listener_settings", "true"):
            scoped += _OF_ONE_LISTENER_IF_ASKED
        is_another_listeners = key in scoped and port != chosen
        reason = "of another listener" if is_another_listeners else _mosquitto_reason(key, value)
        config.add(number, key, value, reason)
    return config


def _mosquitto_reason(key: str, value: str) -> str | None:
    if key in ("password_file", "acl_file"):
        return f"give it as `cluster.{key}`"
    if key in mosquitto.OWNED_SETTINGS + mosquitto.TLS_SETTINGS or _MOSQUITTO_OWNED.fullmatch(key):
        return _OWNED
    if _OUTSIDE_WORDS.search(key):
        return _OUTSIDE
    is_no_limit = (key, value) == ("max_keepalive", "0")  # Early 2.0 refuses that way to say so.
    return _NO_EFFECT if key in _MOSQUITTO_OBSOLETE or is_no_limit else None


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Those that are no comment, with their numbers. A comment may be in any encoding."""
    text = read_bounded(path, MAX_FILE_BYTES).decode("utf-8-sig", "replace")
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text")
    for number, line in enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), 1):
        if line and not line.startswith("#"):
            yield number, line
