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

_LEADERS = """
Members = [{members}], Allowed = [{allowed}],
Settled = fun(Name) ->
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
Members -- rabbit_nodes:all_running() == []
    andalso lists:all(Settled, [element(1, amqqueue:get_pid(Q)) || Q <- Queues]).
"""


def settle_leaders(members: Sequence[str], allowed: Sequence[str]) -> str:
    """True if every quorum queue runs on all members and is led from an allowed one.

    A leader found elsewhere is told to hand over, so ask again.
    """

    def atoms(hosts: Sequence[str]) -> str:
        return ",".join(f"'{node_name(host)}'" for host in hosts)

    return _LEADERS.format(members=atoms(members), allowed=atoms(allowed))


def argv(node: Node, timeout_s: int) -> list[str]:
    """It reads an expression from standard input, and the cookie from the node's `HOME`."""
    return ["erl_call", "-sname", node_name(node.host), "-r", "-timeout", str(timeout_s), "-e"]


def value(output: str) -> str | None:
    """What an expression came to, as Erlang prints it."""
    output = output.strip()
    return output[4:-1].strip() if output.startswith("{ok,") else None
