# A ledger of ecological footprints with one lying delegate, two revoked users and an impostor.
# The PCA and then the speaker crash and come back. It needs no root as it stands; with
# `--set engine=emulated`, the parties are hosts that talk through the broker cluster.
name: footprint
topology: {kind: star, clients: 1}
engine: simulated
cluster: {broker: mosquitto}
footprint: {delegates: 4, byzantine: {d2: equivocate}}
workloads:
  - {kind: trade, producers: 20, consumers: 200, rate: 50, revoked: 2, impostors: 1}
duration: 15s
faults:
  - {at: 3s, do: kill, target: pca, for: 2s}
  - {at: 9s, do: kill, target: speaker, for: 2s}
