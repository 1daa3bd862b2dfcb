import pytest

from tests.scenarios.script import CONSUMER, PUBLISHER, Script


def test_links_and_brokers_split_the_traffic(tmp_path):
    run = Script(tmp_path)
    run.flow(0, 2000)
    for ms, size in (0, 700), (1000, 250_700), (2000, 1_000_700):
        run.at(ms, "link-bytes", bytes={"b1-s1": size, "b2-s1": size // 2})
    for client in PUBLISHER, CONSUMER:
        run.at(2000, "closed", client=client, wire_bytes=375_000)
    run.at(2000, "broker-count", broker="b1", published=200)
    result = run.end()
    assert result["links"][0] == {"name": "b1-s1", "bytes": 10**6, "mean_mbit": 4, "peak_mbit": 6}
    assert result["brokers"] == [
        {"name": "b1", "connections": 2, "published": 200, "client_mbit": 3, "replica_mbit": 1},
        {"name": "b2", "connections": 0, "published": None, "client_mbit": 0, "replica_mbit": 2},
    ]
    assert result["imbalance"] == 2


@pytest.mark.parametrize(
    ("offered", "lags", "spooled", "sustained"),
    [
        (101, [20, 900, 20, 30, 10, 20], 0, True),
        (102, [20] * 6, 0, False),
        (100, [20, 1000, 20, 20, 20, 20], 0, False),
        (100, [10, 100, 200, 300, 400, 500], 0, False),
        (100, [20] * 6, 1, False),
        (100, [], 0, True),
    ],
)
def test_a_rate_is_sustained_only_if_nothing_falls_behind(
    tmp_path, offered, lags, spooled, sustained
):
    run = Script(tmp_path)
    run.flow(0, 1000)
    run.at(1000, "offered", client=PUBLISHER, count=offered)
    for index, lag in enumerate(lags):
        status = {"idle": False, "gaps": 0, "dropped_packets": 0, "spooled_bytes": spooled}
        run.at(100 * index, "listener-status", broker="b2", lag_ms=lag, **status)
    assert run.end()["load"]["sustained"] is sustained


def test_a_connection_that_was_open_at_time_zero_counts(tmp_path):
    run = Script(tmp_path)
    run.flow(0, 1000)
    for ms, port, broker in (-30, 1, "b2"), (-10, 2, "b1"), (500, 3, "b2"), (9000, 4, "b2"):
        run.at(ms, "connection-opened", client="10.1.0.1", port=port, broker=broker)
    run.at(-20, "connection-closed", client="10.1.0.1", port=1)
    run.at(1000, "stop")
    assert [broker["connections"] for broker in run.judge()["brokers"]] == [1, 1]
