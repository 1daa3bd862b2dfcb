"""Many runs of a scenario: sweeps, and the processes that run them."""
