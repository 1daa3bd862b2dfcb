"""The `coverage` profile: every reachable sensor is led, by few gateways, with a successor."""
