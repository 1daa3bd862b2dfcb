"""The scenario file, its workloads and faults, and the checkers of a run's history."""
