"""What crosses a file or a socket: events, units, configs and control messages."""
