"""The election algorithms: pure state machines, which both engines run unchanged."""
