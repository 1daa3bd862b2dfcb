"""The emulated engine: an agent on each host, messages by the cluster, and data by TCP."""
