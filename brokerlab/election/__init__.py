"""DRLEF: the state machines, their simulator, and the sensor and gateway agents."""
