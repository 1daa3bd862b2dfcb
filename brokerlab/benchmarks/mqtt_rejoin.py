"""Random faults of Mosquitto brokers, with rejoins: does a persistent subscriber miss anything?"""

from pathlib import Path

from brokerlab.benchmarks.rejoin import SETUPS, median_rejoin_ms
from brokerlab.benchmarks.shipped import sweep
from brokerlab.reports.page import Section
from brokerlab.reports.tables import Table
from brokerlab.scenarios.history import History

METHOD = (
    "Each fault is a link-down or a kill of a random broker, healed after half a second; the next "
    "waits until the broker has rejoined. Two persistent subscribers get 500 messages a second "
    "each, one at QoS 1 and one at QoS 2. A third stays away until the end, while 50 a second "
    "queue up for it. Publishers never repeat a message."
)


def run(out: Path, quick: bool) -> list[Section]:
    faults, rows = 3 if quick else 25, []
    for policy, brokers, _ in SETUPS[:: 3 if quick else 1]:
        own = out / f"{policy}-{brokers}"
        settings = [f"cluster.policy={policy}", f"topology.brokers={brokers}"]
        settings += [f"faults.0.repeat={faults}", f"duration={2 * faults + 4}s"]
        [result] = sweep("mqtt_rejoin.yaml", {"run": settings}, own)["run"]
        counts = [result["messages"][key] for key in ("confirmed", "lost", "duplicated")]
        rejoin_ms = median_rejoin_ms(History.read(next(own.glob("*/seed-*"))))
        rows.append([policy, brokers, len(result["faults"]), *counts, rejoin_ms, result["verdict"]])
    header = ["policy", "brokers", "faults", "confirmed", "lost", "duplicated"]
    header += ["median rejoin (ms)", "verdict"]
    return [Section("MQTT rejoin", METHOD, tables=[Table("Faults with rejoins", header, rows)])]
