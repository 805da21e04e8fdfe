"""`lw import`, and results that link to objects."""

import io
import json

import pytest

from tests.support.sites import LocalSite

pytestmark = pytest.mark.slow

CLEAN = 'id,quality,note,reads\n007,"0,5",a b,data/a.fq\nS 2,30,,\n'
EXPECTED = {
    "007": ({"quality": "0,5", "note": "a b", "reads": "a.fq"}, ["a.fq"]),
    "S 2": ({"quality": "30", "note": "", "reads": ""}, []),
}


def load(site, text, *options):
    (site.directory / "sheets/data").mkdir(parents=True, exist_ok=True)
    (site.directory / "sheets/data/a.fq").touch()
    (site.directory / "sheets/s.csv").write_bytes(
        text if isinstance(text, bytes) else text.encode()
    )
    return site.lw("import", "sheets/s.csv", "--work=sample", *options)


def stored(site):
    records = {each["id"]: each["works"]["sample"] for each in site.documents()}
    return {id: (record["metadata"], record["artifacts"]) for id, record in records.items()}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "id;quality;note;reads\n007;0,5;a b;data/a.fq\nS 2;30;;",
        "sep=;\nid;quality;note;reads\n007;0,5;a b;data/a.fq\nS 2;30\n",
        "Samples, March\t\t\t\n\nID\tQuality\tNOTE\tReads\n007\t0,5\ta b\tdata/a.fq\nS 2\t30\t\t\n",
        f"My samples,,,\n,,,\n{CLEAN},,,\n\n",
        f"Run 7,2026-03-01\n{CLEAN}",
        ' id , quality ,note,reads,,\n\n 007\xa0, "0,5" , a b ,data/a.fq ,,\nS 2,30,,,,\n',
        ',id,quality,note,reads\n,007,"0,5",a b,data/a.fq\n,S 2,30,,\n',
    ],
)
def test_a_sheet_means_the_same_however_it_was_saved(embedded, text):
    load(embedded, text, "--files=READS").ok()
    assert stored(embedded) == EXPECTED


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("id;q\n1;0,5\n2;0,7\n", [], {"1": {"q": "0,5"}, "2": {"q": "0,7"}}),
        ("Title\nid,q\n1,a;b\n", [], {"1": {"q": "a;b"}}),
        ("id\na;b\nc\n", [], {"a;b": {}, "c": {}}),
        ("Title\n\nid\na\n", ["--id=ID"], {"a": {}}),
        ('q,name\n"two\nlines",a\n', ["--id=name"], {"a": {"q": "two\nlines"}}),
    ],
)
def test_other_shapes(embedded, text, options, expected):
    load(embedded, text, *options).ok()
    assert {id: metadata for id, (metadata, _) in stored(embedded).items()} == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("id,q\n", "no row below"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("id,q\n1,grün\n".encode("cp1252"), "UTF-8"),
        ("id,Q,q\n1,2,3\n", '"q" twice'),
        ("a,b;c\n1,2;3\n", "commas as with semicolons"),
        ("Title\nid\na\n", "header or a title"),
        ("Run 7,March\nkey,q,r\n1,2,3\n", "If that line is a title"),
        ("Run 7,March\nid,q\n1,2\n", 'comes before "id"'),
        ("S1,30\nS2,20\n", "holds the number 30"),
        ("id\nS1\nS2,x\nS3,y\n", 'comes after "id"'),
        ("key,q\n1,a\n2,b\n3;c\n", 'line 4: "3;c" is one cell'),
        ("key,q\n1,a\nKey,q\n", "line 3: it repeats the header"),
        ('id\tnote\n1\t"big" one\n', "whole cell in quotes"),
        ('id,q\n1,"open\n2,b\n3,c\n', "line 2"),
        ("id,q\n1,2\n,3\n", "line 3: the id is empty"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(embedded, text, cause):
    load(embedded, text).fails(65, cause)
    assert embedded.documents() == []


def test_every_bad_row_is_listed_and_nothing_imported(embedded):
    rows = [f"{number},absent{number}" for number in range(30)]
    text = "\n".join(["id,reads", "ok,data/a.fq", "ok ,data/a.fq", *rows])
    error = load(embedded, text, "--files=reads").fails(65, 'line 3: the id "ok" is also on line 2')
    assert all(f'absent{number}"' in error for number in range(30))
    load(embedded, text, "--files=read").fails(65, 'Did you mean "reads"')
    assert embedded.documents() == []


def test_what_is_hardly_an_id_is_pointed_out(embedded):
    load(embedded, "reads,id\ndata/a.fq,1\n", "--files=reads").fails(65, "holds files", "--id")
    warnings = load(embedded, "id,n\n#1,1\nTotal,1\n").ok().warnings
    assert ("line 2" in warnings, "line 3" in warnings) == (True, True)


def test_the_limit_of_rows(embedded):
    load(embedded, "id,f\n" + "a,absent\n" * 1_000_001, "--files=f").fails(65, "1,000,000 rows")


def test_unchanged_rows_are_skipped(site):
    def again(text):
        return (
            load(site, text, "--files=reads", "--keep").ok().events("info")[-1].rpartition(": ")[2]
        )

    assert again(CLEAN) == "2 new, 0 changed, 0 unchanged"
    before = site.snapshot()
    assert (again(CLEAN), site.snapshot()) == ("0 new, 0 changed, 2 unchanged", before)
    assert again(CLEAN.replace("30", "31") + "3,\n") == "1 new, 1 changed, 1 unchanged"
    for text in ("AC", "GT"):
        (site.directory / "sheets/data/a.fq").write_text(text)
        assert again(CLEAN.replace("30", "31")) == "0 new, 1 changed, 1 unchanged"


@pytest.fixture
def data(servers):
    """Puts objects into another bucket, and gives their address."""
    bucket = f"{servers.bucket}-data"
    servers.s3.make_bucket(bucket_name=bucket)

    def put(key, content):
        servers.s3.put_object(
            bucket_name=bucket, object_name=key, data=io.BytesIO(content), length=len(content)
        )
        return f"s3://{bucket}/{key}"

    return put


def link(site, *paths):
    return site.lw("put", "--target=song", "--work=a", "--version=1", *paths)


def test_a_link_is_read_in_place_and_outlives_gc(servers, data):
    big = bytes(range(256)) * 70_000  # two parts
    urls = (
        data("run 1/a+b.fq", big),
        data("empty", b""),
        data("tree/s/x", b"x").removesuffix("/s/x"),
    )
    (servers.directory / "own").write_text("own")
    link(servers, *urls, "own").ok()
    first = servers.record("a")
    assert len(servers.object_keys()) == 2

    servers.run("a").ok()
    servers.lw("restore", "song", "a", first["attempt"]).ok()
    servers.lw("gc", "--grace=0", "--delete", "--sources").ok()
    assert (servers.record("a")["digest"], len(servers.object_keys())) == (first["digest"], 2)
    inputs = servers.inputs("a=*") / "a"
    read = [(inputs / name).read_bytes() for name in ("a+b.fq", "empty", "tree/s/x", "own")]
    assert read == [big, b"", b"x", b"own"]
    assert urls[0] in servers.lw("ls", "song", "a").ok().stdout
    servers.lw("verify", "--read").ok()


@pytest.mark.parametrize("content", [b"", b"old"])
def test_a_changed_object_is_never_read(servers, data, content):
    url = data("x", content)
    load(servers, f"id,f\nsong,{url}\n", "--files=f").ok()
    assert "1 unchanged" in load(servers, f"id,f\nsong,{url}\n", "--files=f").ok().stderr
    data("x", b"new")
    servers.run("w", LW_DEPENDS="sample=x").fails(65, url, "has changed")
    servers.lw("cat", "song", "sample", "x").fails(65, "has changed")
    servers.lw("verify").fails(65)
    assert "1 changed" in load(servers, f"id,f\nsong,{url}\n", "--files=f").ok().stderr
    assert servers.read("sample", "x") == b"new"


def test_what_cannot_be_linked(servers, data):
    servers.run("w", "mkdir d; touch x d/y", LW_OUTPUTS="d").ok()
    result = f"s3://{servers.bucket}/{servers.record('w')['prefix']}"
    for url in (f"{result}files/x", result, f"s3://{servers.bucket}/song"):
        link(servers, url).fails(65, "part of a result")
    link(servers, data("x", b"") + "y").fails(65, "no object")
    load(servers, "id,f\n1,s3://absent/x\n", "--files=f").fails(65, "line 2", 'no bucket "absent"')
    link(servers, "s3://bucket").fails(65, "s3://BUCKET/KEY")
    link(servers, data("p/x", b""), data("q/x", b"")).fails(65, "both named")


def test_the_embedded_store_links_with_the_s3_settings(servers, data):
    url, embedded = data("x", b"far"), LocalSite(servers.scratch())
    link(embedded, url).fails(78, "LW_S3_ACCESS_KEY")
    embedded.settings |= {
        k: v for k, v in servers.settings.items() if "_S3_" in k and "BUCKET" not in k
    }
    link(embedded, url).ok()
    assert embedded.read("a", "x") == b"far"
    assert json.loads(embedded.get_object(*embedded.object_keys()))["format"] == 2
