"""Packets, TCP, AMQP and MQTT as pure decoders, for the controller, the listeners and the tap."""
