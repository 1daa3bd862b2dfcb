"""AMQP 0-9-1: its codec, and the state of a connection seen from outside."""
