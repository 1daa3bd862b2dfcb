"""A user's own controller in the place of the lab's: a program, or a port of the machine."""

from brokerlab.formats.errors import CannotRun
from brokerlab.testbed.components.controllers import Controllers
from brokerlab.testbed.context import Context
from brokerlab.testbed.extras import ControllerSettings
from brokerlab.testbed.network import port_forwarding
from brokerlab.testbed.network.network import OUTSIDE

_NAME = "controller"


class OwnController(Controllers):
    """Either way, the switches find it on the loopback of the lab's own namespace."""

    def __init__(self, context: Context, own: ControllerSettings) -> None:
        super().__init__(context, [], {})
        self._own = own

    def start(self) -> None:
        network, own = self.context.network, self._own
        if own.run:
            network.start(None, own.run, name=_NAME, cwd=own.folder, as_caller=True, urgent=True)
            return
        if not network.listens(OUTSIDE, own.port):
            raise CannotRun(
                f"no controller listens on 127.0.0.1:{own.port}; start it first, or give "
                "`controller.run`"
            )
        port_forwarding.forward(network, [None], OUTSIDE, [own.port], _NAME)

    def attach(self) -> None:
        self.context.network.ovs.connect([f"tcp:127.0.0.1:{self._own.port}"])

    def wait(self) -> None:
        context = self.context
        context.progress("waiting for the switches")
        context.wait_until(
            context.network.ovs.is_connected,
            f"the switches to connect to the controller on port {self._own.port}",
        )
