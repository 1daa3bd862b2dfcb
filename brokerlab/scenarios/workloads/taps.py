"""Starts, and later stops, a tap on each host that runs a user's program."""

import os
import signal
import sys
from collections.abc import Iterable
from dataclasses import astuple

import msgspec

from brokerlab.brokers import mosquitto
from brokerlab.formats.events.verdict import BreakUnnoticed
from brokerlab.scenarios.tap.plan import POWER_OFF, TapPlan, TlsPaths
from brokerlab.scenarios.workloads import unnoticed_breaks
from brokerlab.scenarios.workloads.base import Activity, Stage
from brokerlab.scenarios.workloads.workers import await_exit, await_ready
from brokerlab.testbed.host.processes import Process

MAX_CLIENTS_PER_HOST = 10_000


class Taps(Activity):
    """They are listening once this is made. It must stop after the programs do."""

    def __init__(self, stage: Stage, hosts: Iterable[str]) -> None:
        self._stage, self._hosts = stage, list(hosts)
        self._processes = [self._launch(host) for host in self._hosts]
        await_ready(self._processes, stage)
        stage.lab.context.on_power_off.append(self._tell_of_power_off)

    def _tell_of_power_off(self, host: str) -> None:
        if host in self._hosts:
            self._processes[self._hosts.index(host)].signal(POWER_OFF)

    def _launch(self, host: str) -> Process:
        stage, lab = self._stage, self._stage.lab
        name, numbers = stage.process_name("tap", host), stage.client_numbers(MAX_CLIENTS_PER_HOST)
        plan = TapPlan(
            history=str(lab.history),
            name=name,
            host=host,
            interface=stage.topology.uplink(host).end_at(host).interface,
            address=stage.topology.address(host),
            protocol=lab.cluster.kind.protocol,
            port=lab.port,
            servers=self._servers(),
            client_numbers=(numbers.start, numbers.stop),
            tls=TlsPaths(*map(str, astuple(lab.tls))) if lab.tls else None,
            acl_file=str(lab.cluster.acl_file) if lab.cluster.acl_file else None,
            message_size_limit=mosquitto.number_setting(
                lab.cluster.broker_settings, "message_size_limit"
            ),
            call_queues=tuple(stage.call_queues),
        )
        argument = msgspec.json.encode(plan).decode()
        argv = [sys.executable, "-Pm", "brokerlab.scenarios.tap.main", argument]
        return lab.start(host, argv, name=name, essential=True, instrument=True)

    def _servers(self) -> dict[str, str | None]:
        lab, topology = self._stage.lab, self._stage.topology
        has_own_queues = not lab.cluster.is_clustered
        own = {topology.address(b): b if has_own_queues else None for b in topology.brokers}
        return own | {lab.address: None}

    def stop_sending(self) -> None:
        """Record which programs may still be busy with what they got before a break."""
        stage = self._stage
        if not (self._hosts and stage.lab.faults):
            return
        pids = unnoticed_breaks.family(os.getpid())
        hosts = {stage.topology.address(host): host for host in self._hosts}
        try:
            addresses = unnoticed_breaks.local_addresses(pids, stage.lab.port)
        except OSError:  # Any of them may be.
            addresses = set(hosts)
        for address in sorted(addresses & hosts.keys()):
            stage.events.write(BreakUnnoticed(hosts[address]))

    def stop(self) -> None:
        for process in self._processes:
            process.check()
            process.signal(signal.SIGTERM)
        await_exit(self._processes, self._stage)
