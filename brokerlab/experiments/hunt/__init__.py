"""`brokerlab hunt`: the search for a schedule of faults that fails a scenario."""
