import pytest

from brokerlab.topologies.site_file import read_sites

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
    assert read_sites(tmp_path / "f.csv") == SITES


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
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, content, message):
    (tmp_path / "f.csv").write_text(content)
    with pytest.raises(ValueError, match=message):
        read_sites(tmp_path / "f.csv")
