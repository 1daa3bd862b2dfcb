"""A topology made real: Open vSwitch, Mininet hosts and links."""
