"""The public `Lab`: the testbed's, with every system's extensions, and with a verdict."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from brokerlab.formats.errors import BadInput
from brokerlab.scenarios.engines.watch import Watch
from brokerlab.scenarios.verdict import Verdict
from brokerlab.systems.table import CHECKERS, EXTENSIONS
from brokerlab.testbed import lab
from brokerlab.testbed.extension import Extension
from brokerlab.testbed.faults.targets import COMMAND, tidy
from brokerlab.testbed.host.processes import Process
from brokerlab.topologies.topology import Topology


class Lab(lab.Lab):
    """A network with its cluster, ready for clients once entered. It leaves nothing behind.

    `settings` are `folder`, and the keys of a scenario's `cluster:` section, and its `apps`,
    `reach` and `capture`. With `watch`, it taps every client host so that it can give a `verdict`.
    """

    def __init__(self, topology: Topology, *, watch: bool = False, **settings: Any) -> None:
        super().__init__(topology, **settings)
        if not isinstance(watch, bool):
            raise BadInput(f"Lab(): watch: give True or False, not {watch!r}")
        if watch and not (self.cluster.has_brokers and self.topology.clients):
            raise BadInput("Lab(): watch: it needs a cluster and a client")
        self._watched = self.topology.clients if watch else []
        self._watch: Watch | None = None
        self._programs: list[Process] = []

    def default_extensions(self, topology: Topology) -> Sequence[Extension]:
        return EXTENSIONS

    def __enter__(self) -> Self:
        super().__enter__()
        try:
            if self._watched:
                self._watch = Watch(self, self._watched, CHECKERS)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *failure: object) -> None:
        self._watch = None
        super().__exit__(*failure)

    def start(self, host: str | None, argv: Sequence[str | Path], **options: Any) -> Process:
        process = super().start(host, argv, **options)
        if self._watch and host in self._watched and not options.get("essential"):
            self._programs.append(process)
        if host and (name := options.get("name")) and not options.get("instrument"):
            target = COMMAND + tidy(name)
            self.context.commands[target] = host
            self.context.processes[target].append(process)
        return process

    def verdict(self, **expect: object) -> Verdict:
        """Judge what was done so far, once. The arguments are the keys of a scenario's `expect`.

        It stops the programs that `start` left running on client hosts, and drains the queues.
        """
        if not self._watch:
            raise BadInput("ask for a verdict inside `with Lab(..., watch=True) as lab:`")
        return Verdict(self._watch.finish(expect, self._programs))
