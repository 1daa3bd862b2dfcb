"""The hybrid thesis's workflows and machines. It lists no DAG, so these are drawn to its sizes."""

import math
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from brokerlab.benchmarks.scheduling.trials import Scenario

DEVICES = 8
MAX_CORES = 8


class Shape(NamedTuple):
    streams: int
    batches: int
    layers: int


@dataclass(frozen=True)
class Load:
    """The thesis's three parameters. Rates and windows are multiples of the usual ones."""

    rate: float = 1.0
    window: float = 1.0
    min_share: float = 0.6


def workflow(shape: Shape, load: Load, seed: int, *, at_devices: bool, sized: bool) -> Scenario:
    """Streams, and then layers of batch tasks, with figures near those of the thesis's Figure 6.2.

    With `sized`, each task asks for the cores that the thesis's equations give it untuned. That is
    for the schedulers that do not choose a task's cores, and would run it on one.
    """
    random, volume = Random(seed), load.rate * load.window
    tasks: list[dict[str, Any]] = []
    outputs: dict[str, int] = {}
    for number in range(shape.streams):
        rate, service = random.uniform(3500, 5000) * load.rate, random.uniform(0.0004, 0.0007)
        window = random.uniform(20, 60) * load.window
        stream = {"rate": rate, "service": f"{service:.6f}s", "window": f"{window:.3f}s"}
        stream["min_share"] = f"{load.min_share:.0%}"
        task: dict[str, Any] = {"id": f"s{number}", "stream": stream}
        task |= {"input": round(rate * window * 500), "max_cores": MAX_CORES}
        if at_devices:
            task["origin"] = f"mist{number % DEVICES + 1}"
        if sized:
            task["cores"] = min(math.ceil(rate * service / 0.8), MAX_CORES)
        tasks.append(task)
        outputs[task["id"]] = round(rate * window * 100)
    above = list(outputs)
    for layer in range(shape.layers):
        ids = [f"b{number}" for number in range(layer, shape.batches, shape.layers)]
        for at, id_ in enumerate(ids):
            parents = dict.fromkeys([*above[at :: len(ids)], random.choice(above)])
            work, limit = random.uniform(15, 45) * volume, round(random.uniform(10, 20), 1)
            cores = min(math.ceil(work / limit), MAX_CORES) if sized else 1
            tasks.append(
                {
                    "id": id_,
                    "work": f"{work / cores:.3f}s",
                    "parents": {parent: outputs[parent] for parent in parents},
                    "cores": cores,
                    "max_cores": MAX_CORES,
                    "labels": {"limit": limit},
                }
            )
            outputs[id_] = round(random.uniform(1e6, 20e6) * volume)
        above = ids
    return {"kind": "workflow", "name": "hybrid", "tasks": tasks}


def _link(megabytes: float, delay: str) -> dict[str, str]:
    return {"bandwidth": f"{megabytes * 8:g}Mbit", "delay": delay}


def cloud() -> Scenario:
    """Table 3.4: three types, at one price for a core."""
    return {"cloud": {"nodes": 48, "cores": [2, 4, 8], "price": 0.0464}}


def edge_and_clouds(*, strong: bool = True) -> Scenario:
    """Table 4.2, as prices of a core."""
    cores, prices = ([4, 8], [0.0225, 0.0129]) if strong else ([1, 2], [0.002, 0.035])
    return {
        "mist": {"nodes": DEVICES, "cores": cores, "price": prices, "link": _link(50, "2ms")},
        "cloud": {
            "nodes": 24,
            "cores": [2, 4, 8, 8, 8, 8],
            "price": [0.0464, 0.0464, 0.0464, 0.0464, 0.058, 0.058],
            "link": _link(100, "20ms"),
        },
    }


def cooperating() -> Scenario:
    """The middles of Table 5.4's ranges, with three edge centres."""

    def tier(nodes: int, cores: list[int], price: float, per_gb: float, **keys: object) -> Scenario:
        return {"nodes": nodes, "cores": cores, "price": price, "transfer_price": per_gb, **keys}

    return {
        "mist": tier(DEVICES, [2, 4], 0.225, 0.035, link=_link(22.5, "2ms")),
        "fog": tier(12, [2, 4, 8, 8, 8, 4, 4, 2, 2, 8, 8, 8], 0.325, 0.075, link=_link(30, "5ms"))
        | {"racks": 3},
        "cloud": tier(24, [2, 4, 8, 8, 8, 8], 0.85, 0.17, link=_link(70, "20ms")),
    }
