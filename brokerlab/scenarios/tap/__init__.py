"""The tap, which records what users' programs send to the brokers and receive."""
