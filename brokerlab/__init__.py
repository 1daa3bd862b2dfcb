"""An SDN testbed for message brokers and sensor networks."""
