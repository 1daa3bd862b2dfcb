"""Refusing what an installed RabbitMQ would ignore or could not load, by asking its own code."""

import functools
import json
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from brokerlab.brokers.installs import KHEPRI_SINCE, Install
from brokerlab.formats.documents import Misplaced, suggestion
from brokerlab.formats.errors import CannotRun

_SCRIPT = Path(__file__).with_name("check_rabbitmq.escript")
_CHECKED_SECTIONS = ("policies", "exchanges", "parameters", "queues")

_KHEPRI = "it keeps its metadata in Khepri, and then never pauses or heals a partitioned node"
_NO_MNESIA = "it keeps its metadata in Khepri, and not in Mnesia"
_NO_MIRRORS = "it has no mirrored queues"
_UNUSED = "it is kept only so that old files load"
_IGNORED: dict[str, tuple[tuple[int, ...], str]] = {
    "cluster_partition_handling": (KHEPRI_SINCE, _KHEPRI),
    "mnesia_table_loading_retry_timeout": (KHEPRI_SINCE, _NO_MNESIA),
    "mnesia_table_loading_retry_limit": (KHEPRI_SINCE, _NO_MNESIA),
    "mirroring_sync_batch_size": ((4,), _NO_MIRRORS),
    "mirroring_sync_max_throughput": ((4,), _NO_MIRRORS),
    "vm_memory_high_watermark_paging_ratio": ((4,), _UNUSED),
    "memory_monitor_interval": ((4,), _UNUSED),
    "classic_queue.default_version": ((4,), _UNUSED),
    "hipe_compile": ((3,), _UNUSED),
}
"""Keys that a schema still accepts: the first release that does nothing with each, and why."""
_HOLDS_ANYWAY = {("cluster_partition_handling", "ignore"), ("classic_queue.default_version", "2")}


def check(
    install: Install,
    plugins: Sequence[str],
    config: Mapping[str, str],
    definitions: Mapping[str, Any],
) -> None:
    """Raise Misplaced at `plugins`, `config` or `definitions`, with a place under that key."""
    title = f"RabbitMQ {install.version}"
    for index, plugin in enumerate(plugins):
        if plugin not in install.plugins:
            hint = suggestion(plugin, (p for p in install.plugins if p.startswith("rabbitmq_")))
            raise Misplaced(("plugins", index), f"{title} has no {plugin!r}; {hint}")
    for key, value in config.items():
        if reason := why_ignored(install, key, value):
            raise Misplaced(("config", key), f"{title} ignores `{key}`: {reason}; remove it")
    sections = {key: definitions[key] for key in _CHECKED_SECTIONS if definitions.get(key)}
    if not (config or sections):
        return
    question = json.dumps({"plugins": plugins, "config": config, "definitions": sections})
    if problem := _ask(install, question):
        key, *inner = problem["place"]
        cause = f"{title} {' '.join(problem['cause'].split())}"
        if key == "definitions":
            raise Misplaced((key,), f"{'.'.join(map(str, inner))}: {cause}")
        raise Misplaced((key, *inner), cause)


def why_ignored(install: Install, key: str, value: str) -> str | None:
    """Why this release does nothing with a setting that it accepts. None if it acts on it."""
    if (key, value) in _HOLDS_ANYWAY:
        return None
    for family, (since, reason) in _IGNORED.items():
        if f"{key}.".startswith(f"{family}.") and install.number >= since:
            return reason
    return None


@functools.lru_cache(maxsize=64)
def _ask(install: Install, question: str) -> dict[str, Any]:
    argv = ["escript", str(_SCRIPT), str(install.home / "plugins")]
    env = {"PATH": install.search_path, "ERL_FLAGS": "+S 1", "ERL_CRASH_DUMP_SECONDS": "0"}
    try:
        done = subprocess.run(
            argv, input=f"{question}\n".encode(), env=env, capture_output=True, check=True
        )
        answer: dict[str, Any] = json.loads(done.stdout)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        said = getattr(error, "stderr", b"").decode(errors="replace")[:1000]
        raise CannotRun(
            f"RabbitMQ {install.version} in {install.home} could not check the settings\n"
            f"{said or error}"
        ) from None
    return answer
