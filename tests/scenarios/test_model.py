import random
import re
from pathlib import Path

import pytest
import yaml

from brokerlab.formats.errors import BadInput
from brokerlab.scenarios.model.faults import timetable
from brokerlab.scenarios.model.schema import json_schema
from brokerlab.systems.table import SECTIONS, load_scenario
from brokerlab.testbed.examples import EXAMPLES

STAR = "topology: {kind: star}\n"
PUBLISHER = STAR + "workloads:\n  - {kind: publisher, host: h1}\n"
SINGLE, TLS = "cluster: {mode: single}\n", "cluster: {mode: single, tls: true}\n"
MQTT = "cluster: {broker: mosquitto}\n"
COMMAND = STAR + "workloads:\n  - {kind: command, host: h1, run: [sh]}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        path = tmp_path / "s.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_scenario(path, overrides)

    return load


def workload(text):
    return f"{STAR}workloads:\n  - {{{text}}}\n"


def fault(text):
    return f"{PUBLISHER}faults:\n  - {{{text}}}\n"


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("name: x\n", 1, "`topology` is required"),
        (fault("at: 1s, do: kill, target: b1, after: broker-joinng"), 5, "mean 'broker-joining'?"),
        (fault("at: 1s, do: kill, target: 'command:api'"), 5, "give the command a `name`"),
        (fault("at: 1s, do: kill, target: b1, direction: to"), 5, "`kill` takes no `direction`"),
        (fault("at: 1s, do: partition, target: b1, from: b1"), 5, "no host on its own side"),
        (fault("at: 1s, do: partition, target: b1, from: [h1, c1]"), 5, "c1 is not one"),
        (fault("at: 1s, do: degrade, target: b1, burst: 3"), 5, "shapes a link's `loss`"),
        (fault("at: 1s, do: degrade, target: b1, burst: 2, loss: 90%"), 5, "at least 9"),
        (fault("at: 1s, do: degrade, target: b1, queue: 5"), 5, "without a `bandwidth`"),
        (fault("at: 1s, do: degrade, target: b1, queue: 0"), 5, "1 to 999999 packets"),
        (
            fault("at: 1s, do: alarm, target: b1") + "cluster: {broker: mosquitto}\n",
            5,
            "Mosquitto has no memory alarm",
        ),
        (workload("kind: command, host: h1, run: [sh], name: a b"), 3, "use a letter or digit"),
        (STAR + "durration: 5s\n", 2, "did you mean 'duration'?"),
        (STAR + "duration: 5\n", 2, "has no unit"),
        (STAR + "duration: 0s\n", 2, "greater than 0"),
        (STAR + "duration: 25h\n", 2, "86400"),
        (STAR + "seed: two\n", 2, "seed: should be a whole number"),
        (STAR + "version: 2\n", 2, "version 1 only"),
        (STAR + "apps: [a.py]\n", 2, "a.py"),
        (STAR + "capture: [h1-s2]\n", 2, "did you mean 'h1-s1'?"),
        (STAR + "cluster:\n  mode: haproxy\n", 3, "needs 3 brokers"),
        (STAR + "workloads: [publisher]\n", 2, "keys and values"),
        (workload("kind: publsher, host: h1"), 3, "did you mean 'publisher'?"),
        (workload("kind: publisher, host: h9"), 3, "no host is named 'h9'"),
        (workload("kind: publisher, hosts: [h1, b1]"), 3, "hosts.1: b1 is a broker"),
        (workload("kind: publisher, hosts: [h1, H1]"), 3, "listed twice"),
        (workload("kind: consumer"), 3, "`host` is required"),
        (workload("kind: consumer, host: h1, rate: 5"), 3, "rate: unknown key"),
        (workload("kind: publisher, host: h1, rate: 0"), 3, "messages a second"),
        (workload("kind: publisher, host: h1, rate: nan"), 3, "messages a second"),
        (workload("kind: publisher, host: h1, rate: 1e9"), 3, "1,000,000"),
        (workload("kind: publisher, host: h1, rate: max, spread: 2"), 3, "no rate to spread"),
        (workload("kind: publisher, host: h1, size: 11"), 3, "from 12 bytes"),
        (workload("kind: publisher, host: h1, size: 17MiB"), 3, "to 16 MiB"),
        (workload("kind: publisher, host: h1, queue: amq.x"), 3, "amq."),
        (workload("kind: publisher, host: h1, start: 10s"), 3, "not before the end"),
        (workload("kind: consumer, host: h1, connections: 50, arrivals: 2"), 3, "24.5s"),
        (workload("kind: consumer, hosts: [h1, h2], connections: 20000"), 2, "limit is 20,000"),
        (workload("kind: publisher, host: h1, rate: 1e6") + "duration: 1h\n", 2, "the limit is"),
        (workload("kind: command, host: h1, run: ls -l"), 3, "should be a list"),
        (workload("kind: command, host: h1, run: []"), 3, "at least 1"),
        (workload('kind: command, host: h1, run: ["a\\0"]'), 3, "NUL"),
        (workload("kind: command, host: h1, run: [sh], env: {a=b: c}"), 3, "cannot name"),
        (fault("at: 10s, do: kill, target: b1"), 5, "not before the end of the run, at 10s"),
        (fault("at: 1s, do: kil, target: b1"), 5, "do: unknown fault 'kil'; did you mean 'kill'?"),
        (fault("at: 1s, do: kill, target: b3"), 5, "target: no node or link is named 'b3'"),
        (fault("at: 1s, do: kill, target: [b1, h1-s1]"), 5, "is a link"),
        (fault("at: 1s, do: kill, target: b1, repeat: 2"), 5, "how far apart"),
        (fault("at: 1s, do: kill, target: b1, repeat: 9, every: 2s"), 5, "17s is not before"),
        (fault("at: 1s, do: kill, target: b1, repeat: 2, every: 2s, for: 3s"), 5, "be over"),
        (fault("at: 1s, do: link-down, target: h1, when: leader"), 5, "only a broker can be"),
        (fault("at: 1s, do: kill, target: b1, repeat: 2, every: 1s, when: whole"), 5, "leave more"),
        (PUBLISHER + "expect: {outage: 1s}\n", 4, "not measured here: it needs a fault"),
        (PUBLISHER + "expect: {orphans: 0}\n", 4, "it needs a sensor field"),
        (PUBLISHER + "expect: {duplicated: 0}\n", 4, "it needs a consumer"),
        (workload("kind: publisher, host: h1, tls: true"), 3, "mirror` cannot carry TLS"),
        (workload("kind: consumer, host: h1, tls: true") + SINGLE, 3, "set `cluster.tls: true`"),
        (workload("kind: consumer, host: h1, tls: false") + TLS, 3, "take only TLS"),
        (workload("kind: publisher, host: h1, qos: 0"), 3, "RabbitMQ has no QoS 0"),
        (workload("kind: publisher, host: h1, exchange: x") + MQTT, 3, "has no exchanges"),
        (workload("kind: publisher, host: h1, exchange: x, queue: q"), 3, "give a `key`"),
        (workload("kind: publisher, host: h1, exchange: x, key: k"), 3, "ignores keys"),
        (workload("kind: consumer, host: h1, key: k"), 3, "goes with `exchange`"),
        (workload("kind: consumer, host: h1, exchange: amq.x"), 3, "one of amq.fanout"),
        (
            workload("kind: consumer, host: h1, exchange: amq.topic, exchange_type: direct"),
            3,
            "is a topic exchange already",
        ),
        (workload("kind: consumer, host: h1, keepalive: 500ms"), 3, "whole seconds"),
        (workload("kind: consumer, host: h1, max_backoff: 1s"), 3, "give a `backoff` too"),
        (
            workload("kind: command, host: h1, run: [a], after_load: true, start: 1s"),
            3,
            "cannot go",
        ),
        (PUBLISHER + "expect: {lost: -1}\n", 4, "greater than or equal to 0"),
        (COMMAND + "expect: {outage: 1s}\ncluster: none\n", 4, "it needs a fault"),
    ],
)
def test_bad_input_is_refused_with_file_line_and_cause(load, text, line, cause):
    with pytest.raises(BadInput) as refusal:
        load(text)
    assert f"s.yaml:{line}: " in str(refusal.value)
    assert cause in str(refusal.value)
    assert "\n" not in str(refusal.value)


def test_a_bad_override_is_blamed_rather_than_the_file(load):
    with pytest.raises(BadInput, match=r"^--set faults.0.at=11s: faults.0.at: 11s is not before"):
        load(fault("at: 1s, do: kill, target: b1"), "faults.0.at=11s")


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("no-such-program", "no program 'no-such-program' is on the PATH; install it"),
        ("./absent.sh", "there is no file"),
        ("./s.yaml", "is not executable"),
        ("s.yaml", "write ./s.yaml"),
        ("ls -l", "with commas between"),
    ],
)
def test_a_missing_program_is_named_with_its_line(load, program, cause):
    (problem,) = load(workload(f"kind: command, host: h1, run: [{program}]")).missing_here()
    assert "s.yaml:3: workloads.0.run: " in problem
    assert cause in problem


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_each_example_resolves_to_a_file_that_means_the_same(load, path):
    resolved = load_scenario(path).scenario.resolved()
    assert load(yaml.safe_dump(resolved)).scenario.resolved() == resolved


def test_a_file_means_the_same_however_it_was_typed_and_saved(load):
    text = fault("at: 1.5s, do: link-down, target: 'broker-of:h1', for: 2s")
    expected = load(text).scenario.resolved()
    for variant in text.upper().encode(), text.replace("\n", "\r\n").encode("utf-8-sig"):
        assert load(variant).scenario.resolved() == expected


def test_only_a_foreground_command_lifts_the_default_duration(load):
    assert load(STAR).scenario.duration_s == 10
    assert load(COMMAND).scenario.duration_s is None
    assert load(COMMAND, "workloads.0.background=true").scenario.duration_s == 10
    assert load(COMMAND, "duration=2min").scenario.duration_s == 120


def test_only_our_three_variables_expand(load):
    env = "{a: '$BROKERLAB_URL/x', B: '${BROKERLAB_RUN_DIR}y', C: '$HOME $$ $BROKERLAB_URLS'}"
    (command,) = load(COMMAND, f"workloads.0.env={env}").scenario.workloads
    assert command.environment({"BROKERLAB_URL": "u", "BROKERLAB_RUN_DIR": r"\1"}) == {
        "a": "u/x",
        "B": r"\1y",
        "C": "$HOME $$ $BROKERLAB_URLS",
    }


def test_a_spread_of_rates_follows_the_seed_and_keeps_the_mean(load):
    text = workload("kind: publisher, hosts: [h1, h2], connections: 50, rate: 20, spread: 10")
    (publisher,) = load(text).scenario.workloads
    rates = publisher.rates(random.Random(1))
    assert sum(rates) == pytest.approx(2000)
    assert 8 < max(rates) / min(rates) <= 10
    assert rates == publisher.rates(random.Random(1)) != publisher.rates(random.Random(2))


def test_random_faults_follow_the_seed_and_keep_their_times_across_variants(load):
    text = fault("at: 1s, do: [kill, freeze], target: [b1, b2], repeat: 8, every: 1s, within: .5s")
    entries = load(text).scenario.faults
    firings = timetable(entries, seed=1)
    assert all(n <= firing.at_s < n + 0.5 for n, firing in enumerate(firings, 1))
    assert {firing.do for firing in firings} == {"kill", "freeze"}
    assert firings == timetable(entries, seed=1) != timetable(entries, seed=2)
    variant = timetable(load(text, "faults.0.do=blackhole").scenario.faults, seed=1)
    assert [firing.at_s for firing in variant] == [firing.at_s for firing in firings]


def test_the_reference_page_has_valid_examples_and_names_every_key(load):
    page = (Path(__file__).parents[2] / "docs/scenarios.md").read_text()
    examples = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    assert len([load(example) for example in examples]) == 4
    schema = json_schema(*SECTIONS)
    page += (Path(__file__).parents[2] / "docs/testbed.md").read_text()
    parts = ("Cluster", "Publisher", "Consumer", "Command", "Factory", "Fault", "Expect")
    for part in schema, *map(schema["$defs"].get, parts):
        assert [key for key in part["properties"] if not re.search(rf"\b{key}\b", page)] == []


def test_the_schema_takes_numbers_for_text_and_has_no_foreign_keywords():
    schema = json_schema(*SECTIONS)
    assert "number" in schema["$defs"]["Command"]["properties"]["run"]["items"]["type"]
    assert not re.search(r"'[gl][et]':", str(schema))


def test_a_queue_waits_for_a_bandwidth_and_warns_if_none_comes(load):
    queued = "topology: {links: {delay: 5ms, queue: 20}}\n"
    [warning] = load(queued).scenario.warnings
    assert "`queue` has no effect" in warning
    slowed = "faults: [{at: 1s, do: degrade, target: h1, bandwidth: 1Mbit}]\n"
    assert not load(queued + slowed).scenario.warnings
