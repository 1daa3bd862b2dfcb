import pytest

from brokerlab.formats.errors import BadInput
from brokerlab.topologies.kinds import sensor_field
from brokerlab.topologies.sensor_field import SensorField, layout_of
from brokerlab.topologies.site_file import read_positions

SITES = [("g1", "gateway", 1.5, -2), ("n1", "sensor", 3, 4), ("n2", "sensor", 0, 1000)]


@pytest.mark.parametrize(
    "content",
    [
        b"kind,x,y\nsensor,3,4\ngateway,1.5,-2\nsensor,0,1000",
        b"\xef\xbb\xbfKind;X;Y\r\nGateway;1,5;-2\r\n;;\r\nSENSOR;3;4\r\nsensor;0;1E+03\r\n\r\n",
        b"Map\n\nid\ty (m)\tx (m)\tkind\ng1\t-2\t1.5\tgateway\na\t4\t3\tsensor\n\t1000\t0\tsensor",
        b'"kind", "x", "y", note\rgateway, 1.5 m, -2,"caf\xe9,\rb"\rsensor,3,4,,\rsensor,0,1000\r',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "f.csv").write_bytes(content)
    assert read_positions(tmp_path / "f.csv") == (SITES, [])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no line at the top names the columns"),
        ("kind,x,x,y\n", "once each"),
        ("kind,x,y\nsensor,1,2\n", "has 0 gateways"),
        ("title\nkind,x,y\n\nrelay,1,2\n", "f.csv:4: `kind` is 'relay'"),
        ("kind,x,y\nsensor,1,5,2\n", "f.csv:2: 4 cells under 3 headings"),
        ("kind,x,y\nsensor,nan,2\n", "f.csv:2: `x` is 'nan'"),
        ('kind,x,y\nsensor,1,"1,200"\n', "f.csv:2: `y` is '1,200'"),
        ('kind,x,y,note\ngateway,1,2\nsensor,1,2,"north\nsensor,3,4,\n', "f.csv:3: a quote"),
        ('kind,x,y,note\ngateway,1,2,"a\nsensor,3,4,5"\nsensor,1,2\n', "f.csv:2: a quote"),
        pytest.param(f"kind,x,y\nsensor,{'1' * 120_000}z,2", "f.csv:2: `x` is .{9,40};", id="huge"),
        pytest.param(
            'kind,x,y,n\nsensor,1,2,"\n' + "sensor,1,2\n" * 20_000, "f.csv:2: .* quote", id="long"
        ),
        ("name,kind,x,y\ng2,gateway,1,2\n", "this one is g1 and not g2"),
        ("id,x\n1,2\n", "f.csv:1: beside an id"),
        ("id,x,y\n1,2,3\nTotal,2,3\n", "f.csv:3: this row sums up"),
        ("1 2 3 4\n", "f.csv:1: a bare list has the columns"),
        ("1.5 2 0\n", "f.csv:1: '1.5' is no new id"),
        ("1 2 3\n1 4 5\n", "f.csv:2: '1' is no new id"),
        ("1 2 3\n2 4\n", "f.csv:2: `y` is ''"),
        ("1 2 ?\n2 4 5\n", "f.csv:1: this row does not end"),
        ("id lat lon\n1 52.1 4.3\n", "f.csv:1: .* not degrees"),
        ("type,x,y\ngateway,1,2\n", "f.csv:2: .* name that column `kind`"),
        ('x,y,note\n1,2,"north\n3,4,\n', "f.csv:2: a quote"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, content, message):
    (tmp_path / "f.csv").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_positions(tmp_path / "f.csv")


@pytest.mark.parametrize(
    "content",
    [
        "1 3 4\n2 0 1000",
        "# the x and y of each mote\r\n\r\n  1\t3.0  4\r\n% moved\r\n  2\t0\t1e3 # roof\r\n",
        "1,3,4\n2, 0, 1000\n",
        "1;3,0;4\n2;0;1000\n",
        "3\t4\n0\t1000\n",
        "# id y x\n1 4 3\n2 1000 0\n",
        "Mote,X,Y,Z\na,3,4,9\nb,0,1000,9\n",
        "NAME : two\nDIMENSION : 2\nNODE_COORD_SECTION\n1 3 4\n2 0 1000\nEOF\n",
    ],
)
def test_a_file_with_no_kind_holds_sensors(tmp_path, content):
    (tmp_path / "f.txt").write_text(content)
    assert read_positions(tmp_path / "f.txt") == (SITES[1:], [])


def test_gateways_are_placed_among_the_sensors_by_the_seed(tmp_path):
    path = tmp_path / "f.txt"
    path.write_text("0 100 -50\n1 140 -20\n")

    def gateways(seed):
        sites = layout_of(sensor_field(positions=path, gateways=3, seed=seed)).radio.sites
        return [(x, y) for _, kind, x, y in sites.values() if kind == "gateway"]

    assert gateways(1) == gateways(1) != gateways(2)
    assert [100 <= x <= 140 and -50 <= y <= -20 for x, y in gateways(1)] == [True] * 3
    assert SensorField(positions=path, gateways=3).model_dump()["gateways"] == 3
    assert sensor_field(positions=path).warnings == [
        "f.txt:1: sensors are numbered by row, so id 0 is n1"
    ]
    path.write_text("kind,x,y\ngateway,0,0\nsensor,1,1\n")
    with pytest.raises(BadInput, match="gateways: `positions` already says this"):
        gateways(1)
