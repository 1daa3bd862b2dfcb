import re

from matplotlib.figure import Figure

from brokerlab.reports import drawing, timeline


def test_every_reference_in_an_inlined_figure_finds_its_target():
    figure = Figure()
    axes = figure.subplots()
    axes.bar([1], [2], hatch="///")
    axes.plot([1], [1], marker="s")
    text = drawing.inline(drawing.svg_of(figure), "f1")
    wanted = set(re.findall(r'(?:url\(|href=")#([\w-]+)', text))
    assert len(wanted) >= 3
    assert wanted <= set(re.findall(r' id="(f1-[\w-]+)"', text))


def test_faults_too_close_for_a_label_each_share_one():
    captions = timeline._captions([6, 7, 25], ["blackhole h7-s1", "kill b1", "kill b2"], 32)
    assert captions == [(7, "blackhole h7-s1, kill b1"), (25, "kill b2")]
    captions = timeline._captions([6, 7, 14], ["blackhole h7-s1", "kill b1", "kill b2"], 32)
    assert captions == [(7, "blackhole h7-s…"), (14, "kill b2")]
