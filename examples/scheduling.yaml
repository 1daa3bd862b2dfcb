# Tasks with deadlines over mist, fog and cloud, while a fog worker dies and comes back.
# It needs no root. With `--set engine=emulated` the same runs on Mininet hosts.
topology:
  kind: tiers
  tiers:
    mist: {nodes: 4, cores: 1, speed: 1}
    fog: {nodes: 2, cores: 4, speed: 2, link: {delay: 5ms, bandwidth: 100Mbit}}
    cloud: {nodes: 1, cores: 2, speed: 4, price: 0.05, link: {delay: 40ms}}
cluster: {broker: mosquitto}
engine: simulated
scheduling: {scheduler: earliest-finish}
workloads:
  - {kind: tasks, count: 300, rate: 25, work: {exponential: 400ms}, deadline: 1s, class: firm}
  - {kind: tasks, count: 60, rate: 5, work: 2s, input: 200kB, origin: mist, deadline: 3s, class: soft}
faults:
  - {at: 5s, do: kill, target: fog1, for: 3s}
expect: {late: 15%}
