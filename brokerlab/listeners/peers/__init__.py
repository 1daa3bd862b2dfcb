"""The messages between listeners, and the connections that carry them."""
