"""The running lab: sealed namespaces, a private Open vSwitch, Mininet and faults."""
