import pytest

from linkwork.core.errors import BadConfig
from linkwork.core.settings.reader import Reader, parse_duration
from linkwork.core.settings.stores import read_store_settings
from linkwork.model.wiring import Dependency
from linkwork.step.settings import read_step_settings

GOOD = {
    "LW_TARGET_ID": "song",
    "LW_WORK_NAME": "mix",
    "LW_WORK_VERSION": "1",
    "LW_MONGODB_URI": "mongodb://db",
    "LW_MONGODB_DATABASE": "d",
    "LW_MONGODB_COLLECTION": "c",
    "LW_S3_ACCESS_KEY": "a",
    "LW_S3_SECRET_KEY": "s",
    "LW_S3_BUCKET": "bucket",
}


def parse(**settings):
    with Reader(GOOD | settings) as read:
        return read_step_settings(read), read_store_settings(read)


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("1.5h", 5400), ("2 M", 120), ("1d", 86400), (".5s", 0.5)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("typed", "endpoint"),
    [
        ("minio:9000", "https://minio:9000"),
        ("HTTP://Minio:9000/", "http://minio:9000"),
        ("https://s3.example:443", "https://s3.example"),
        ("[::1]:9000", "https://[::1]:9000"),
    ],
)
def test_endpoints(typed, endpoint):
    assert parse(LW_S3_ENDPOINT=typed)[1].place.s3.endpoint == endpoint


def test_both_forms_of_dependency():
    step, _ = parse(LW_DEPENDS="a\nb_1_2=x=1; y\nc@hg%3D38@b=ref.fa", LW_DEPENDS_d_3="")
    assert step.wiring.dependencies == (
        Dependency("a"),
        Dependency("b", "1_2", None, ("x=1", "y")),
        Dependency("c", None, "hg=38@b", ("ref.fa",)),
        Dependency("d", "3"),
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("LW_TARGET_ID", "a\tb"),
        ("LW_TARGET_ID", "é" * 128),
        ("LW_TARGET_ID", "/" * 86),
        ("LW_TARGET_ID", "\udcff"),
        ("LW_WORK_NAME", "a-1"),
        ("LW_WORK_NAME", "-a"),
        ("LW_WORK_NAME", "a.b"),
        ("LW_WORK_NAME", "é"),
        ("LW_DEPENDS", "a;b"),
        ("LW_DEPENDS", "a_"),
        ("LW_DEPENDS", "a@=x"),
        ("LW_DEPENDS", "a\na@other"),
        ("LW_DEPENDS_", "x"),
        ("LW_OUTPUTS", "tiles/0"),
        ("LW_OUTPUTS", ".."),
        ("LW_S3_BUCKET", "bucket/folder"),
        ("LW_S3_ENDPOINT", "ftp://host"),
        ("LW_S3_ENDPOINT", "host:port"),
        ("LW_S3_ENDPOINT", "http://host/bucket"),
        ("LW_S3_PATH_STYLE", "maybe"),
        ("LW_S3_CONCURRENCY", "0"),
        ("LW_S3_SECRET_KEY", "two\nlines"),
        ("LW_MONGODB_URI", "db:27017"),
        ("LW_MONGODB_DATABASE", "a.b"),
        ("LW_MONGODB_COLLECTION", "a$"),
        ("LW_MONGODB_JOURNAL", "c"),
    ],
)
def test_a_malformed_setting_is_named(name, value):
    with pytest.raises(BadConfig, match=name):
        parse(**{name: value})
