"""Generated MQTT programs whose losses are known: does the lab's account of each agree?"""

from brokerlab.benchmarks.mqtt_programs.comparison import run

__all__ = ["run"]
