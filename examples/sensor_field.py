"""Elect leaders in a small field, freeze the busiest, and see who takes its sensors.

sudo .venv/bin/python examples/sensor_field.py
"""

from collections import Counter

from brokerlab import BrokerlabError, Field, Lab, sensor_field

topology = sensor_field(sensors=40, gateways=8, area=(300, 200), brokers=1)

try:
    with Lab(topology) as lab, Field(lab, profile="coverage", readings={"rate": 2}) as field:
        field.elect()
        field.settle()
        before = field.leaders()
        print("sensors of each leader:", dict(Counter(filter(None, before.values()))))

        field.start_readings()
        frozen = lab.inject("freeze", "busiest-leader").target
        field.settle()
        heirs = Counter(new for name, new in field.leaders().items() if before[name] == frozen)
        print(f"{frozen} froze, and its sensors went to:", dict(heirs))

        census = field.census()
        print(f"{len(census.orphans)} orphans, {len(census.unreachable)} with no gateway in range")
except BrokerlabError as error:
    raise SystemExit(error) from None
