"""AMQP 0-9-1: what its connections say, and how a copy is kept alike."""
