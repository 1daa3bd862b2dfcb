# scheduler.py on a CSV trace and a Poisson load. It needs no root.
topology:
  kind: tiers
  tiers:
    mist: {nodes: 4}
    fog: {nodes: 2, cores: 2, speed: 2, link: {delay: 5ms}}
    cloud: {nodes: 1, cores: 16, speed: 4, price: 0.05, link: {delay: 40ms}}
cluster: {broker: mosquitto}
engine: simulated
scheduling: {scheduler: "scheduler.py:NearestInTime", options: {margin: 200ms}}
workloads:
  - {kind: tasks, path: alarms.csv}
  - {kind: tasks, count: 400, rate: 40, work: {uniform: [100ms, 500ms]}, deadline: 1s, class: firm}
expect: {late: 5%}
