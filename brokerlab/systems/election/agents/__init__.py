"""The programs of sensors and gateways. Hundreds start at once, so they import little."""
