"""Questions put to a running RabbitMQ node in Erlang, and the command that asks them.

`erl_call` answers in milliseconds, where `rabbitmqctl` keeps a core busy for a second.
"""

from collections.abc import Sequence

from brokerlab.brokers.rabbitmq import Node, node_name

MESSAGES_RECEIVED = """
lists:sum([maps:get(messages_received_total, Counters, 0)
           || Counters <- maps:values(rabbit_global_counters:overview())]).
"""
"""How many messages publishers have sent to this node since it started."""

IMPORT_DEFINITIONS = "rabbit_definitions:maybe_load_definitions()."
"""Imports the node's definitions file again, and comes to `ok`."""

START_MISSING_REPLICAS = """
Missing = fun() ->
    [Q || Q <- rabbit_amqqueue:list(),
          amqqueue:get_type(Q) == rabbit_quorum_queue,
          lists:member(node(), maps:get(nodes, amqqueue:get_type_state(Q), [])),
          whereis(element(1, amqqueue:get_pid(Q))) == undefined]
end,
case lists:map(fun amqqueue:get_name/1, Missing()) of
    [] -> 0;
    Names ->
        timer:sleep(1000),
        length([rabbit_quorum_queue:recover(amqqueue:get_vhost(Q), [Q])
                || Q <- Missing(), lists:member(amqqueue:get_name(Q), Names)])
end.
"""
"""Starts this node's replicas that do not run, as its boot would, and comes to their number.

It looks twice, since a replica is also absent for a moment while its queue is declared or deleted.
"""

_ALL_RUNNING = "[{members}] -- rabbit_nodes:all_running() == []"
_LEADERS = """
Allowed = [{allowed}],
Settled = fun(Queue) ->
    {{Name, _}} = amqqueue:get_pid(Queue),
    #{{nodes := Members}} = amqqueue:get_type_state(Queue),
    States = [{{catch ra:ping({{Name, Node}}, 200), Node}} || Node <- Members],
    Followers = [Node || {{{{pong, follower}}, Node}} <- States],
    case [Node || {{{{pong, leader}}, Node}} <- States] of
        [Leader] when length(Followers) + 1 == length(Members) ->
            lists:member(Leader, Allowed) orelse begin
                catch ra:transfer_leadership({{Name, Leader}}, {{Name, lists:last(Allowed)}}),
                false
            end;
        _ -> false
    end
end,
Queues = [Q || Q <- rabbit_amqqueue:list(), amqqueue:get_type(Q) == rabbit_quorum_queue],
{all_running} andalso lists:all(Settled, Queues).
"""
_MEMORY_ALARM = """
Alarm = {{resource_limit, memory, node()}},
rabbit:is_running() andalso begin
    case {{lists:keymember(Alarm, 1, rabbit_alarm:get_alarms()), {wanted}}} of
        {{false, true}} -> rabbit_alarm:set_alarm({{Alarm, []}});
        {{true, false}} -> rabbit_alarm:clear_alarm(Alarm);
        _ -> ok
    end,
    lists:keymember(Alarm, 1, rabbit_alarm:get_alarms()) == {wanted}
end.
"""


def memory_alarm(is_on: bool) -> str:
    """Raises or clears the node's memory alarm, and is true if the node runs and has done so."""
    return _MEMORY_ALARM.format(wanted=str(is_on).lower())


def all_running(members: Sequence[str]) -> str:
    """True if the node sees all these hosts' nodes running."""
    return _ALL_RUNNING.format(members=_atoms(members)) + "."


def settle_leaders(members: Sequence[str], allowed: Sequence[str]) -> str:
    """True if all members run, and every quorum queue has all its replicas and an allowed leader.

    A leader found elsewhere is told to hand over, so ask again.
    """
    running = _ALL_RUNNING.format(members=_atoms(members))
    return _LEADERS.format(all_running=running, allowed=_atoms(allowed))


def _atoms(hosts: Sequence[str]) -> str:
    return ",".join(f"'{node_name(host)}'" for host in hosts)


def argv(node: Node, timeout_s: int) -> list[str]:
    """It reads an expression from standard input, and the cookie from the node's `HOME`."""
    return ["erl_call", "-sname", node_name(node.host), "-r", "-timeout", str(timeout_s), "-e"]


def value(output: str) -> str | None:
    """What an expression came to, as Erlang prints it."""
    output = output.strip()
    return output[4:-1].strip() if output.startswith("{ok,") else None
