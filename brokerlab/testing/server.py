"""The child process of a `RemoteLab`. It runs the lab until told to close, or its input ends."""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from brokerlab.formats import files
from brokerlab.formats.documents import from_arguments
from brokerlab.formats.errors import BadInput, BrokerlabError
from brokerlab.formats.events.verdict import BreakUnnoticed
from brokerlab.scenarios.engines.emulated import lab_for
from brokerlab.scenarios.engines.watch import Watch
from brokerlab.scenarios.model.expect import NEEDS
from brokerlab.scenarios.model.scenario import Scenario
from brokerlab.systems.table import CHECKERS, load_scenario
from brokerlab.testbed.cluster import Cluster
from brokerlab.testbed.context import START_TIMEOUT_S
from brokerlab.testbed.modes import QUORUM
from brokerlab.testbed.network import port_forwarding


def _scenario(file: str | None, settings: dict[str, Any]) -> Scenario:
    if file and settings:
        raise BadInput("give a scenario file or settings, not both")
    if file:
        return load_scenario(Path(file)).scenario
    brokers = settings.pop("brokers", None)
    cluster = from_arguments(Cluster, "brokerlab", **settings)
    if brokers is None:
        brokers = QUORUM if cluster.is_clustered else 2
    topology = {"clients": 1, "brokers": brokers}
    return from_arguments(Scenario, "brokerlab", topology=topology, cluster=cluster)


class _Commands:
    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack

    def open(self, folder: str, scenario: str | None, settings: dict[str, Any]) -> object:
        wanted = _scenario(scenario, settings)
        if not wanted.cluster.has_brokers or not wanted.network.clients:
            raise BadInput("the fixture needs a lab with a cluster and a client")
        lab = self._lab = self._stack.enter_context(lab_for(wanted, Path(folder)))
        self._watch = Watch(lab, lab.topology.clients[:1], CHECKERS)
        self._expect = wanted.expect.model_dump(mode="json", exclude_none=True, include=set(NEEDS))
        if lab.tls:
            files.write_file(lab.folder / "ca.pem", lab.tls.ca.read_bytes())
        broker_urls = {name: self._forward(url) for name, url in lab.broker_urls.items()}
        return self._forward(lab.url), broker_urls, bool(lab.tls)

    def _forward(self, url: str) -> str:
        """The URL with a loopback port in place of the lab's address."""
        parts = urlsplit(url)
        assert parts.hostname and parts.port
        client = self._lab.topology.clients[0]
        address, port = port_forwarding.let_in(
            self._lab.network, client, (parts.hostname, parts.port)
        )
        return url.replace(f"{parts.hostname}:{parts.port}", f"{address}:{port}")

    def inject(self, do: str, target: str, settings: dict[str, Any]) -> object:
        fault = self._lab.inject(do, target, **settings)
        return fault.number, fault.do, fault.target

    def heal(self, numbers: list[int]) -> None:
        for number in numbers:
            self._lab.faults[number].heal()

    def recover(self) -> None:
        lab = self._lab
        self.heal([fault.number for fault in lab.faults])
        lab.wait_until(lambda: not lab.is_healing, "the restarts")
        brokers = lab.topology.brokers
        lab.wait_until(lambda: lab.serving() == brokers, "all brokers to serve", START_TIMEOUT_S)

    def serving(self) -> object:
        return self._lab.serving()

    def verdict(self, expect: dict[str, object], is_unaware: bool) -> object:
        if is_unaware:
            self._lab.events.write(BreakUnnoticed(self._lab.topology.clients[0]))
        return self._watch.finish(self._expect | expect)

    def check(self) -> None:
        self._lab.check()


def main() -> None:
    # What a user's Topo or policy prints must not end up among the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError), contextlib.ExitStack() as stack:
        commands = _Commands(stack)
        for command, arguments in map(json.loads, sys.stdin):
            if command == "close":
                return
            try:
                answer = {"value": getattr(commands, command)(**arguments)}
            except BrokerlabError as error:
                answer = {"error": str(error), "bad_input": isinstance(error, BadInput)}
            print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main()
