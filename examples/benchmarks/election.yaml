# The thesis's experiment: one election on 600 x 400 m, with a gateway for every ten sensors.
# `brokerlab bench election` varies the size, the profile and the engine, and never the timers.
# `wait` is twice the default, so that two cores can carry the answers of 1,100 real nodes in time.
name: election
topology:
  kind: sensor-field
  sensors: 200
  gateways: 20
  range: 100
  area: [600, 400]
  sensor_hosts: 10
  brokers: 1
cluster: none
election:
  profile: coverage
  engine: simulated
  options: {wait: 1s, heartbeat: 200ms, checks: 3, beacon: 500ms}
duration: 10ms
