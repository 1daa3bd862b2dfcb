"""The running lab: private namespaces, Open vSwitch, Mininet, brokers and faults."""
