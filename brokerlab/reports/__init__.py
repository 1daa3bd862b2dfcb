"""Tables from a run folder."""
