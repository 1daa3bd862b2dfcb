# Twenty workers under every kind of workload. `brokerlab bench task-engines` runs it in both engines.
topology:
  kind: tiers
  tiers:
    mist: {nodes: 12, cores: 1, speed: 1}
    fog: {nodes: 7, cores: 2, speed: 2, link: {delay: 5ms, bandwidth: 100Mbit}}
    cloud: {nodes: 1, cores: 4, speed: 4, price: 0.05, link: {delay: 40ms}}
cluster: {broker: mosquitto}
scheduling: {scheduler: fifo}
workloads:
  - {kind: tasks, count: 60, rate: 30, work: {uniform: [300ms, 700ms]}, origin: mist, deadline: 2s, class: hard}
  - {kind: tasks, count: 400, rate: 200, work: {uniform: [600ms, 1s]}, origin: mist, deadline: 60s, class: soft}
  - {kind: blocks, count: 60, size: 500kB, copies: 2, work: 800ms}
  - kind: workflow
    count: 4
    tasks:
      - {id: split, work: 400ms, input: 200kB, output: 200kB}
      - {id: left, work: 800ms, parents: [split], output: 100kB}
      - {id: right, work: 600ms, parents: [split], output: 100kB}
      - {id: merge, work: 400ms, parents: [left, right]}
