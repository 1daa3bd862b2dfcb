"""The kinds of workload, by their names in a scenario file. A system can add its own."""

from typing import Annotated

from pydantic import SerializeAsAny

from brokerlab.formats.documents import one_of
from brokerlab.scenarios.workloads.base import Workload
from brokerlab.scenarios.workloads.command import Command
from brokerlab.scenarios.workloads.factory import Factory
from brokerlab.scenarios.workloads.messaging import Consumer, Publisher

KINDS: dict[str, type[Workload]] = {
    "publisher": Publisher,
    "consumer": Consumer,
    "command": Command,
    "factory": Factory,
}

AnyWorkload = Annotated[SerializeAsAny[Workload], one_of(KINDS)]
