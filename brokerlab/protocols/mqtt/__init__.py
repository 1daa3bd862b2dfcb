"""MQTT 3.1.1 and 5: their codec, and the state of a connection seen from outside."""
