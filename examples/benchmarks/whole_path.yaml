# Sensor, leader, virtual IP, RabbitMQ, consumer. The field loses its busiest leader, and then the
# broker that has all the clients. The consumer comes only after that, so every reading until then
# was still queued on the lost broker. No acknowledged reading may be lost.
name: whole-path
topology: {kind: sensor-field, sensors: 200, gateways: 20, range: 100, area: [600, 400]}
workloads:
  - {kind: readings, rate: 1}
  - {kind: consumer, host: h1, start: 11s}
duration: 15s
faults:
  - {at: 4s, do: kill, target: busiest-leader}
  - {at: 9s, do: link-down, target: b1}
expect: {lost: 0, orphans: 0}
