"""Whole runs in which faults end a user's programs."""

import pytest

from tests.scenarios.test_runs import home, run  # noqa: F401

pytestmark = pytest.mark.root

PROGRAMS = """
topology: {kind: star, clients: 3, brokers: 1}
cluster: {mode: single, broker: mosquitto}
workloads:
  - kind: command
    name: comes-back
    host: h1
    ready: {log: Subscribed}
    run:
      - sh
      - -c
      - |
        stdbuf -oL mosquitto_sub -d -L "$BROKERLAB_URL/t" -c -i a -q 1 -C 1 &&
          echo '{"op": "receive", "id": 1}' >>"$BROKERLAB_OPS"
  - kind: command
    name: sulks
    host: h2
    background: true
    ready: {log: Subscribed}
    run:
      - sh
      - -c
      - |
        grep -q Subscribed "$BROKERLAB_RUN_DIR/logs/command-sulks.log" &&
          echo Subscribed && exec sleep 600
        exec stdbuf -oL mosquitto_sub -d -L "$BROKERLAB_URL/u"
  - kind: command
    name: unready
    host: h3
    background: true
    ready: {log: up, within: 3s}
    run: [sh, -c, 'test -s "$BROKERLAB_RUN_DIR/logs/command-unready.log" || echo up; sleep 600']
  - {kind: command, name: gone, host: h3, run: [sleep, 600]}
  - kind: command
    name: late
    host: h3
    start: 0.1s
    run:
      - sh
      - -c
      - |
        echo '{"op": "send", "id": 1}' >>"$BROKERLAB_OPS"
        mosquitto_pub -L "$BROKERLAB_URL/t" -q 1 -m once &&
          echo '{"op": "confirm", "id": 1}' >>"$BROKERLAB_OPS"
faults:
  - {at: 0s, do: freeze, target: "command:late", for: 0.7s}
  - {at: 0s, do: restart, target: "command:unready"}
  - {at: 0.1s, do: kill, target: "command:gone"}
  - {at: 0.2s, do: power-off, target: h1, for: 1s}
  - {at: 0.3s, do: restart, target: "command:sulks"}
"""


def test_only_the_programs_that_do_not_come_back_fail_the_run(home):  # noqa: F811
    code, output, result = run(home, PROGRAMS, caller=0)
    assert code == 1, output
    failed = {check["name"]: check["reasons"] for check in result["checks"] if check["reasons"]}
    assert failed.keys() == {"run", "came_back"}, output
    assert failed["run"][0].startswith("after a fault, command-unready was not ready")
    [missing] = failed["came_back"]
    assert missing.startswith("a consumer on h2 never came back after restart of command:sulks")
    codes = {command["name"]: command["exit_code"] for command in result["commands"]}
    assert (codes["command-comes-back"], codes["command-gone"]) == (0, -9)
    # The tap and the programs' own lines both show the message, which counts once.
    assert [result["messages"][key] for key in ("sent", "received", "lost")] == [1, 1, 0]
