"""Leader election in a sensor field. `system.py` joins its parts to the rest of brokerlab."""
