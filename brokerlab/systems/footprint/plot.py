"""A ledger over time: how long each activity waited, and how each delegate's chain grew."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from brokerlab.reports import drawing
from brokerlab.scenarios.history import History
from brokerlab.systems.footprint.checker import acknowledgements
from brokerlab.systems.footprint.events import BlockAppended, LedgerFounded, ViewChanged

_MAX_DOTS = 3000


def draw(history: History) -> Figure | None:
    if not (appended := history.events(BlockAppended)):
        return None
    founded, zero = history.events(LedgerFounded)[0], history.zero
    figure = Figure((drawing.WIDTH_INCHES, 4.6))
    waits, chains = figure.subplots(2, sharex=True)

    starts, ends = acknowledgements(history)
    drawn = slice(None, None, len(ends) // _MAX_DOTS + 1)
    waits.plot((starts[drawn] - zero) / 1e9, (ends - starts)[drawn] / 1e6, ".", ms=2.5)
    waits.set(ylabel="until acknowledged (ms)", ylim=(0, None))

    for name, style in zip(founded.charter.delegates, drawing.line_styles(), strict=False):
        times = [0, *((event.t - zero) / 1e9 for event in appended if event.delegate == name)]
        label = f"{name} ({founded.byzantine[name]})" if name in founded.byzantine else name
        chains.step(times, range(len(times)), where="post", label=label, **style)
    views = {(e.height, e.view): e.t for e in reversed(history.events(ViewChanged))}
    if views:
        places = [((t - zero) / 1e9, height - 1) for (height, _), t in views.items()]
        chains.plot(*zip(*places, strict=True), "x", color=drawing.INK, label="view change")
    chains.set(xlabel="seconds", ylabel="blocks")
    chains.yaxis.set_major_locator(MaxNLocator(integer=True))

    for number, fault in enumerate(history.faults):
        at_s = (fault.t - zero) / 1e9
        for axes in waits, chains:
            axes.axvline(at_s, color=drawing.RED, linestyle=":", linewidth=1)
        drawing.label_fault(waits, fault.title, at_s, number, len(history.faults))
    figure.legend(loc="outside right lower", ncols=len(founded.charter.delegates) // 16 + 1)
    return figure
