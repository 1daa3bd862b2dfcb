"""The account of an MQTT run: sessions and shared groups are the queues that owe messages."""
