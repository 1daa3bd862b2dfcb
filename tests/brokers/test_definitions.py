import json
import re

import pytest

from brokerlab.brokers import definitions

EXPORT = {
    "rabbit_version": "3.12.0",
    "users": [{"name": "ann", "password": "secret", "tags": []}],
    "vhosts": [{"name": "plant"}],
    "permissions": [{"user": "ann", "vhost": "plant", "configure": "", "write": "", "read": ".*"}],
    "global_parameters": [{"name": "cluster_name", "value": "production"}],
}


QUORUM = {"x-queue-type": "quorum"}


def queue(**keys):
    return {"name": "q", "vhost": "/", "durable": True, **keys}


def read(tmp_path, source):
    path = tmp_path / "definitions.json"
    path.write_bytes(source)
    return definitions.read(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_lab_adds_its_login_and_keeps_theirs(tmp_path, encoding):
    login = definitions.Login()
    loaded = definitions.for_lab(read(tmp_path, json.dumps(EXPORT).encode(encoding)), login)
    assert loaded["users"][0] == EXPORT["users"][0]
    rights = {(each["user"], each["vhost"]) for each in loaded["permissions"]}
    assert rights == {("ann", "plant"), ("brokerlab", "/"), ("brokerlab", "plant")}
    assert loaded["global_parameters"] == []
    assert login.password not in json.dumps(loaded) + repr(login)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('{\n"users": [,]}', "definitions.json:2: not valid JSON"),
        ('{"users": [{"password": "x"}]}', "users.0: `name` is required"),
        ('{"queues": [{"vhost": "/"}]}', "queues.0: `name` is required"),
        ('{"users": [], "users": []}', "definitions.json: the key 'users' is given twice"),
        ("[]", "should hold keys and values"),
        ('{"users": [{"name": "brokerlab"}]}', "the lab's own"),
        (json.dumps(EXPORT | {"vhosts": []}), "permissions.0: 'plant' is not in `vhosts`"),
        (json.dumps(EXPORT | {"users": []}), "permissions.0: 'ann' is not in `users`"),
        pytest.param(f'{{"queues": [{"{}," * 5_000_000}{{}}]}}', "more than 500,000", id="huge"),
        pytest.param(f'{{"users": [{"1," * 2_000_000}1]}}', "users.0: should hold", id="numbers"),
        (json.dumps({"queues": [queue(durable=False, arguments=QUORUM)]}), "must be `durable`"),
        (json.dumps({"queues": [queue(arguments={"x-expires": "9"})]}), "must be a whole number"),
        ('{"topology": {}}', "none of the keys"),
    ],
)
def test_a_file_that_would_stop_a_broker_booting_is_refused(tmp_path, source, message):
    with pytest.raises(ValueError) as refusal:
        read(tmp_path, source.encode())
    assert message in str(refusal.value)


def test_only_a_lasting_queue_of_no_type_gets_the_clusters():
    classic = {"x-queue-type": "classic"}
    queues = [queue(), queue(arguments=classic), queue(durable=False), queue(auto_delete=True)]
    theirs = definitions.Definitions(queues=queues)
    loaded = definitions.for_lab(theirs, definitions.Login(), queue_type="quorum")
    assert [each["arguments"] for each in loaded["queues"]] == [QUORUM, classic, {}, {}]


def test_a_users_policy_does_not_take_a_queues_mirrors_away():
    policies = [
        {"vhost": "/", "name": "ttl", "pattern": "^a", "definition": {"message-ttl": 5}},
        {
            "vhost": "/",
            "name": "cap",
            "pattern": "^ab",
            "definition": {"max-length": 9},
            "priority": 1,
        },
    ]
    theirs = definitions.Definitions(policies=policies)
    loaded = definitions.for_lab(theirs, definitions.Login(), queue_type="classic", mirrored=True)
    mirror = {"ha-mode": "all", "ha-sync-mode": "automatic"}
    for name, own in {"a": {"message-ttl": 5}, "ab": {"max-length": 9}, "z": {}}.items():
        matching = [each for each in loaded["policies"] if re.match(each["pattern"], name)]
        assert max(matching, key=lambda each: each["priority"])["definition"] == own | mirror
