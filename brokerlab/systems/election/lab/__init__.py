"""The field in a running lab: its radio, its agents, and faults aimed at its leaders."""
