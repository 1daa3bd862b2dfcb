# Your own election algorithm, on your own sites. For real packets, add
#   --set election.engine=emulated
name: own-election
topology: {kind: sensor-field, positions: orchard.csv, range: 60}
cluster: none
election:
  profile: election.py:FirstHeard
  options: {period: 100ms}
  engine: simulated
duration: 2s
faults:
  - {at: 1s, do: kill, target: "leader-of:n5"}
expect: {orphans: 0}
