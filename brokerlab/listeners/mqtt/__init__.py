"""MQTT 3.1, 3.1.1 and 5 for the pipeline: what makes plain Mosquitto brokers act as one."""
