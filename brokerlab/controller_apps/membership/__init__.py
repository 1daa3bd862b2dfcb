"""Which brokers serve, and which controller is master."""
