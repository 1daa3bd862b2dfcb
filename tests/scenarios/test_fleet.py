"""Built-in clients that stand in for a fleet: TLS, exchanges, QoS 0, keepalive and back-off."""

import random
from itertools import islice

import pytest

from brokerlab.scenarios.clients.plan import Backoff, Exchange
from brokerlab.scenarios.history import History
from brokerlab.scenarios.workloads import exchanges
from tests.scenarios.script import Script
from tests.scenarios.test_runs import home, run  # noqa: F401


def test_pauses_double_up_to_the_longest_and_differ_between_clients():
    backoff = Backoff(1, 5, seed=1)
    first, second = (list(islice(backoff.pauses(random.Random(n)), 5)) for n in (1, 2))
    assert all(
        most / 2 <= pause <= most for pause, most in zip(first, [1, 2, 4, 5, 5], strict=True)
    )
    assert first != second


def test_a_queue_that_loses_its_copy_is_not_hidden_by_one_that_has_its_own(tmp_path):
    script = Script(tmp_path, consumer=False, kind="fan-out")
    bindings = [("all", "#"), ("alarms", "alarm.*"), ("others", "other.*")]
    exchanges.record(Exchange("x", "topic", bindings), script.log)
    script.at(0, "client", client=0, role="publisher", host="h1", queue="alarm.1", exchange="x")
    for number, (queue, _) in enumerate(bindings, 1):
        script.at(0, "client", client=number, role="consumer", host="h2", queue=queue)
    script.flow(10, 110, to=1)
    script.deliver(20, 0, to=2)
    result = script.end()
    assert result["verdict"] == "fail"
    assert {queue["name"]: (queue["settled"], queue["lost"]) for queue in result["queues"]} == {
        "all": (10, 0),
        "alarms": (1, 9),
        "others": (0, 0),
    }


@pytest.mark.parametrize(("back", "outage_ms"), [(1800, 800), (None, None)])
def test_a_publisher_at_qos_0_is_out_from_when_its_broker_is(tmp_path, back, outage_ms):
    script = Script(tmp_path, consumer=False, kind="qos 0")
    script.at(0, "client", client=0, role="publisher", host="h1", queue="t", confirming=False)
    script.at(0, "connected", client=0, server="b1")
    script.flow(0, 1500, confirm=None, deliver=None)
    script.fault(1000)
    script.drop(0, 1500, back)
    [fault] = script.end()["faults"]
    assert (fault["outage_ms"], fault["never_recovered"]) == (outage_ms, int(back is None))


@pytest.mark.root
def test_an_mqtt_fleet_over_tls_notices_a_frozen_broker_and_backs_off(home):  # noqa: F811
    fleet = "tls: true, keepalive: 1s, backoff: 200ms, max_backoff: 1s"
    scenario = f"""
topology: {{kind: star, brokers: 1}}
cluster: {{mode: single, broker: mosquitto, tls: true}}
workloads:
  - {{kind: publisher, host: h1, queue: sure, rate: 20, {fleet}}}
  - {{kind: publisher, host: h1, queue: loose, rate: 20, qos: 0, {fleet}}}
  - {{kind: consumer, host: h2, queue: sure, connections: 2, {fleet}}}
  - {{kind: consumer, host: h2, queue: sure, qos: 0, start: 4s}}
  - {{kind: consumer, host: h2, queue: loose, qos: 0, start: 4s}}
duration: 4.1s
overtime: 1min
faults: [{{at: 0, after: confirmed, do: freeze, target: b1, for: 3s}}]
"""
    _, output, result = run(home, scenario)
    assert result["verdict"] == "pass", output
    assert result["messages"]["lost"] == 0 < result["messages"]["vanished"]
    assert result["faults"][0]["outage_ms"] > 2500
    owed = [queue["settled"] + queue["left"] for queue in result["queues"][:2]]
    assert min(owed) >= result["messages"]["confirmed"]
    clients = History.read(home / "out").clients
    assert clients[0].disconnected
    for client in filter(lambda each: each.disconnected, map(clients.get, range(4))):
        loss, again = client.disconnected[0], client.failed_connects + client.connected
        assert "keepalive" in loss.cause
        assert min(each.started for each in again if each.t > loss.t) - loss.t >= 100e6
