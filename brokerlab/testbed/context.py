"""What the components of a lab share: its topology, network, events, processes and files."""

import contextlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from brokerlab.brokers.certificates import TlsFiles
from brokerlab.brokers.definitions import Login
from brokerlab.formats import files
from brokerlab.formats.channel import create_credentials
from brokerlab.formats.errors import BadInput
from brokerlab.formats.events.journal import Journal
from brokerlab.formats.events.log import E, EventLog
from brokerlab.testbed.host.processes import Process, wait_until
from brokerlab.testbed.host.supervisor import Supervisor
from brokerlab.testbed.host.toggles import Tell, Toggle
from brokerlab.testbed.network.network import Network
from brokerlab.topologies.topology import Topology

START_TIMEOUT_S = 180

T = TypeVar("T")


class Context:
    """Making one starts nothing. Its network and files exist only inside `running`."""

    def __init__(
        self,
        topology: Topology,
        folder: Path | None = None,
        progress: Callable[[str], None] = lambda step: None,
        *,
        has_disk: bool = False,
    ) -> None:
        self.topology = topology
        self.network = Network(topology, folder and folder / "logs", has_disk=has_disk)
        self.progress = progress
        self.login = Login()
        self.tls: TlsFiles | None = None
        self.processes: dict[str, list[Process]] = defaultdict(list)
        """The programs that `kill`, `restart` and `freeze` hit, by fault target."""
        self.commands: dict[str, str] = {}
        """The host of each target `command:NAME`."""
        self.instruments: set[Process] = set()
        """The programs that keep the lab's record, and so outlive their host's power."""
        self.on_power_off: list[Callable[[str], None]] = []
        """Each is given a host that has just lost its power, to drop what that would have lost."""
        self.tools: dict[str, str] = {}
        """By host, a folder of tools that goes first on a user's PATH there."""
        self.supervisor = Supervisor()
        self.toggles: dict[str, Toggle] = {}
        self.down: Counter[str] = Counter()
        """For each target, how many faults now keep it from working."""
        self.components: list[object] = []
        self._folder = folder

    @contextlib.contextmanager
    def running(self, *, history_exists: bool = False) -> Iterator[None]:
        """Unless its caller began the history, a folder that already holds one is refused."""
        if self._folder and not history_exists:
            _claim(self._folder)
        with self.network:
            self.folder = self._folder or self.network.scratch
            self.history = self.folder / "history.jsonl"
            self.private = self.network.scratch / "private"
            """A folder that only root reads, and that ends with the lab."""
            self.private.mkdir(mode=0o700)
            self.storage = self.network.disk or self.private
            """The same for the brokers' and the listeners' files, as `cluster.storage` chooses."""
            self.credentials = self.private / "cluster.pem"
            create_credentials(self.credentials)
            self.journal = Journal(self.history)
            self.events = EventLog(self.history, "lab")
            with contextlib.closing(self.events):
                yield

    def component(self, kind: type[T]) -> T:
        """The lab's component of this class."""
        return self.components_of(kind)[0]

    def components_of(self, kind: type[T]) -> list[T]:
        return [each for each in self.components if isinstance(each, kind)]

    def is_down(self, target: str) -> bool:
        return self.down[target] > 0

    def toggle(self, name: str, tell: Tell, *, is_forgotten: bool = False) -> Toggle:
        """The toggle of this name, which is made on first use."""
        if name not in self.toggles:
            text = f"{name} had no effect, since the program to be told did not answer meanwhile"
            self.toggles[name] = Toggle(
                tell, lambda: self.events.warn(text), is_forgotten=is_forgotten
            )
        return self.toggles[name]

    def inside(self, host: str | None) -> contextlib.AbstractContextManager[None]:
        """Sockets that this thread opens meanwhile belong to the host, and stay there."""
        return self.network.inside(host)

    def wait_until(
        self, condition: Callable[[], T | None], what: str, timeout_s: float = START_TIMEOUT_S
    ) -> T:
        """Poll for a true value. Raises at once if a program of the lab dies meanwhile."""
        return wait_until(condition, what, timeout_s, self.network.check)

    def wait_for(self, kind: type[E], matches: Callable[[E], bool] = lambda event: True) -> E:
        """The first event of this kind that matches, once there is one."""
        return self.wait_until(
            lambda: next(filter(matches, self.journal.events(kind)), None),
            f"the event {kind.tag()}",
        )


def _claim(folder: Path) -> None:
    history = folder / "history.jsonl"
    if os.path.lexists(history):
        raise BadInput(f"{folder}: already holds a {history.name}; give each lab a new `folder`")
    files.make_folder(folder)
    files.make_subfolder(folder / "logs")
    os.close(files.create_new(history))
