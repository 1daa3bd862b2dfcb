"""Every kind of workload, by its name in a scenario file."""

from typing import Annotated

from pydantic import SerializeAsAny

from brokerlab.formats.documents import one_of
from brokerlab.scenarios.workloads.base import Workload
from brokerlab.scenarios.workloads.command import Command
from brokerlab.scenarios.workloads.factory import Factory
from brokerlab.scenarios.workloads.messaging import Consumer, Publisher
from brokerlab.scenarios.workloads.readings import Readings

KINDS: dict[str, type[Workload]] = {
    "publisher": Publisher,
    "consumer": Consumer,
    "command": Command,
    "factory": Factory,
    "readings": Readings,
}

AnyWorkload = Annotated[SerializeAsAny[Workload], one_of(KINDS)]
