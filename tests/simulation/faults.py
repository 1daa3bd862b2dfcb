"""The faults of a schedule. Each is a context manager, and any of them may overlap."""

from contextlib import ExitStack, contextmanager, suppress

from brokerlab.formats.errors import BadInput


@contextmanager
def _counted(owner, name, began=None, ended=None):
    setattr(owner, name, getattr(owner, name) + 1)
    if began and getattr(owner, name) == 1:
        began()
    yield
    setattr(owner, name, getattr(owner, name) - 1)
    if ended and getattr(owner, name) == 0:
        ended()


@contextmanager
def _together(*faults):
    with ExitStack() as stack:
        for fault in faults:
            stack.enter_context(fault)
        yield


@contextmanager
def _frozen(process):
    if process:
        process.frozen += 1
    yield
    if process:
        process.thaw()


def kill_broker(world, host):
    return _counted(host.broker, "stopped", host.broker.crash, host.broker.start)


def freeze_broker(world, host):
    return _counted(host.broker, "frozen")


def alarm(world, host):
    return _counted(host.broker, "alarm")


def kill_listener(world, host, quietly=False):
    def kill():
        listener, host.listener = host.listener, None
        listener.alive = False
        if not (quietly or host.isolated):
            world.network.listener_died(listener)

    return _counted(host, "listener_stopped", kill, lambda: world.start_listener(host))


def freeze_listener(world, host):
    return _frozen(host.listener)


def fail_disk(world, host):
    return _counted(host, "disk_full")


def overflow_capture(world, host):
    return _counted(host, "overflowing")


def isolate_listener(world, host):
    return _counted(host, "firewalled")


def link_down(world, host):
    return _counted(host, "unplugged", world.network.update_carriers, world.network.update_carriers)


def blackhole(world, host):
    return _counted(host, "silenced")


def cut_off(world, host):
    return _together(blackhole(world, host), isolate_listener(world, host))


@contextmanager
def degrade(world, host):
    host.loss, host.delay_s = world.clock.rng.choice([(0.05, 0), (0.4, 0), (0, 0.06), (0.1, 0.02)])
    yield
    host.loss = host.delay_s = 0


def power_off(world, host):
    host.forwards = False
    return _together(
        link_down(world, host), kill_listener(world, host, quietly=True), kill_broker(world, host)
    )


@contextmanager
def drain(world, host):
    for controller in world.masters():
        with suppress(BadInput):
            controller.cluster.members.drain(host.name, 0.2, False, controller.now())
    yield


def kill_controller(world, name):
    network, state = world.network, world.controller_states[name]
    kill, start = (lambda: network.kill_controller(name)), (lambda: network.start_controller(name))
    return _counted(state, "stopped", kill, start)


def freeze_controller(world, name):
    return _frozen(world.network.controllers.get(name))


@contextmanager
def kill_switch(world, dpid):
    network = world.network
    network.switches_down[dpid] += 1
    network.kill_switch(dpid)
    network.update_carriers()
    yield
    network.switches_down[dpid] -= 1
    network.update_carriers()


def cut_trunk(world, dpid):
    network = world.network
    return _counted(network, "trunk_down", network.update_carriers, network.update_carriers)


def reboot_switch_machine(world, dpid):
    controllers = [kill_controller(world, name) for name in world.controller_states]
    return _together(kill_switch(world, dpid), *controllers)


@contextmanager
def power_cut(world, dpid):
    switches = [reboot_switch_machine(world, each) for each in world.network.switches]
    with _together(*switches, *(power_off(world, host) for host in world.brokers)):
        yield
        if world.clock.rng.random() < 0.3:  # the listeners are the last to boot
            for host in world.brokers:
                world.inject(kill_listener, host, world.clock.rng.uniform(3, 5))


OF_HOSTS = [
    *(kill_broker, kill_listener, link_down, power_off) * 3,
    *(blackhole, freeze_broker, freeze_listener, degrade, alarm) * 2,
    *(fail_disk, overflow_capture, isolate_listener, cut_off, drain),
]
OF_CONTROLLERS = [*(kill_controller,) * 3, freeze_controller]
OF_SWITCHES = [kill_switch, reboot_switch_machine, reboot_switch_machine, cut_trunk, power_cut]
ALL = OF_HOSTS + OF_CONTROLLERS + OF_SWITCHES
"""A fault is as likely as it is often listed."""
