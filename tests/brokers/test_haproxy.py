import re
from pathlib import Path

from brokerlab.brokers import haproxy
from brokerlab.testbed.components.rabbitmq import RabbitMQ

BROKERS = {f"b{number}": f"10.0.0.{number}" for number in (1, 2, 3)}


def tuned(**options):
    return haproxy.config(RabbitMQ.kind, BROKERS, Path("haproxy.sock"), weights={}, **options)


def test_the_published_config_is_the_one_that_runs():
    page = (Path(__file__).parents[2] / "docs/testbed.md").read_text()
    assert re.findall(r"```haproxy\n(.*?)```", page, re.DOTALL) == [tuned()]


def test_checks_allow_for_a_slow_link():
    assert "check inter 140ms fall 3" in tuned(round_trip_s=0.06)
