"""Probes for tests that evict brokers themselves, on a machine that may be busy."""

import json

PROBES = {"silent_after": "3s", "frozen_after": "10s"}
PATIENT = f"cluster.probes={json.dumps(PROBES)}"
"""The same, for `--set`."""
