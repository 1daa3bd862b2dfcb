"""The search for a sustained rate, its tables, and one real trial."""

import pytest

import brokerlab
from brokerlab.benchmarks import mqtt, rate_search, throughput
from brokerlab.benchmarks.load_trial import Trial, Trials
from brokerlab.benchmarks.rate_search import QUICK, Findings
from brokerlab.benchmarks.throughput import OURS, RIVAL, Setup


def finding(limit, flat_out=1000, briefly=1.0, lost=0):
    """Of a cluster that sustains `limit`, and `briefly` times as much in a short trial."""

    def run(rate, seconds):
        most = limit if seconds == QUICK.hold_s else briefly * limit
        sustained = bool(rate) and rate <= most
        return Trial(rate, sustained, flat_out, 1e4 / limit, 9, None, 1, lost, {}, {})

    found = rate_search.search(run, QUICK)
    found.at_half = run(500, 1)
    return found


@pytest.mark.parametrize("briefly", [1.0, 1.3])
@pytest.mark.parametrize("limit", [40, 700, 1000, 2600, 19_000])
def test_the_rate_is_near_the_limit_on_either_side_of_flat_out_and_was_held(limit, briefly):
    assert limit / rate_search.RESOLUTION <= finding(limit, briefly=briefly).rate <= limit


def test_a_cluster_that_sustains_nothing_has_no_rate():
    assert finding(1).rate is finding(1, briefly=1000).rate is None


def test_the_throughput_tables_show_a_miss_and_a_loss_and_judge_no_disk():
    found = {}
    for storage in ("memory", "disk"):
        found[Setup(RIVAL, 3, storage)] = Findings({256: finding(1000), 4096: finding(1000)}, 0)
        ours = {256: finding(2000), 4096: finding(1000, lost=storage == "disk")}
        found[Setup(OURS, 3, storage)] = Findings(ours, 0)
    rates, _ = throughput.sections(found, QUICK)
    assert [row[5] for row in rates.tables[0].rows] == [True, True, False, False, *[None] * 4]
    assert rates.failure.startswith("mirror of 3, disk lost ")


def test_the_mqtt_tables_show_a_miss():
    def struck(outage_ms):
        counts = {"confirmed": 9, "lost": 1, "duplicated": 2}
        return {"faults": [{"outage_ms": outage_ms}], "messages": counts}

    against, *_ = mqtt.tables(
        {("link-down", mqtt.OURS): struck(20), ("link-down", mqtt.RIVAL): struck(100)},
        {mqtt.OURS: finding(1000), mqtt.RIVAL: finding(1960)},
    )
    assert [(round(row[3], 1), row[5]) for row in against.rows] == [(0.2, True), (0.5, False)]


@pytest.mark.root
def test_each_trial_accounts_for_its_own_messages_and_an_overload_is_not_sustained():
    with brokerlab.Lab(brokerlab.star(clients=2), broker="mosquitto", mode="single") as lab:
        trials = Trials(lab)
        flood, calm = trials.run(256, 5_000_000, 0.2), trials.run(256, 100, 0.2)
    assert not flood.sustained and flood.lost == calm.lost == 0 < calm.sent < flood.sent
    assert calm.cores.keys() == {"brokers", "switch", "clients"}
