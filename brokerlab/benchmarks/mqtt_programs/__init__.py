"""Generated MQTT programs whose losses are known: does the lab's account of each agree?"""

from brokerlab.benchmarks.mqtt_programs.comparison import Settings, run

__all__ = ["Settings", "run"]
