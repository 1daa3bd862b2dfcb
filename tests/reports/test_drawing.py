import re

from matplotlib.figure import Figure

from brokerlab.reports import drawing


def test_every_reference_in_an_inlined_figure_finds_its_target():
    figure = Figure()
    axes = figure.subplots()
    axes.bar([1], [2], hatch="///")
    axes.plot([1], [1], marker="s")
    text = drawing.inline(drawing.svg_of(figure), "f1")
    wanted = set(re.findall(r'(?:url\(|href=")#([\w-]+)', text))
    assert len(wanted) >= 3
    assert wanted <= set(re.findall(r' id="(f1-[\w-]+)"', text))
