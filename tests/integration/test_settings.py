"""Bad settings give one message, and settings as people type them work."""

import json
import subprocess
import sys

import pytest

from tests.support.processes import LW
from tools.servers import SECRET_KEY, free_port


def test_all_bad_settings_are_reported_at_once(servers):
    bad = {"LW_WORK_VERSION": "1,2", "LW_S3_BUCKET": "", "LW_RETRY_FOR": "soon"}
    servers.run("my work", LW_LOG_LEVEL="loud", **bad).fails(
        78, "LW_WORK_NAME", "LW_LOG_LEVEL", *bad
    )


def test_the_embedded_store_is_never_a_fallback(embedded):
    embedded.run("w", LW_LOCAL=None).fails(78, "LW_MONGODB_URI is not set", "LW_LOCAL")
    embedded.run("w", LW_MONGODB_URI="mongodb://127.0.0.1").fails(78, "both set")


def test_settings_as_people_type_them(servers):
    servers.run("a", "touch x y z").ok()
    typed = {name: f" {value}\r\n" for name, value in servers.settings.items() if "LW_" in name}
    typed |= {
        "LW_S3_ENDPOINT": servers.minio.url.upper() + "/",
        "LW_S3_BUCKET": servers.bucket + "/",
        "LW_S3_PATH_STYLE": "True",
        "LW_S3_REGION": "",
        "LW_TARGET_ID": "song\n",
        "LW_DEPENDS": "\r\n a_1 = x ; y ;\r\n",
        "LW_OUTPUTS": " out.txt ;",
        "LW_LOG_FORMAT": "JSON",
    }
    servers.run(" b\n", 'ls "$LW_INDIR/artifacts/a" > out.txt', **typed).ok()
    assert servers.read("b", "out.txt") == b"x\ny\n"


def test_an_unknown_name_gets_the_nearest_known_one(embedded):
    injected = {
        "LW_SERVE_PORT": "tcp://x",
        "LW_SERVE_SERVICE_HOST": "x",
        "LW_A_PORT_80_TCP_ADDR": "x",
    }
    run = embedded.run("w", LW_TIME_TO_RUN="5", **injected).ok()
    assert run.warnings == "LW_TIME_TO_RUN is not a setting. Did you mean LW_TIMEOUT?"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("LW_OUTPUT", "LW_OUTPUTS"), ("LW_TIMOUT", "LW_TIMEOUT"), ("LW_DEPEND_a", "LW_DEPENDS_a")],
)
def test_a_near_miss_of_a_setting_is_refused(embedded, typed, meant):
    embedded.run("w", **{typed: "5"}).fails(78, f"{typed} is not a setting", f"mean {meant}?")
    embedded.pod("w").prepare(**{typed: "5"}).fails(78, meant)
    assert embedded.documents() == []


@pytest.mark.parametrize(
    ("setting", "value", "phrase"),
    [
        ("LW_S3_BUCKET", "no-such-bucket", 'no bucket "no-such-bucket"'),
        ("LW_S3_SECRET_KEY", "wrong-secret", "LW_S3_SECRET_KEY"),
        ("LW_S3_ACCESS_KEY", "wrong-secret", "LW_S3_ACCESS_KEY"),
        ("LW_S3_ENDPOINT", "127.0.0.1:{s3}", "http://"),
        ("LW_S3_ENDPOINT", "http://me:wrong-secret@127.0.0.1:{s3}", "LW_S3_ENDPOINT"),
        ("LW_MONGODB_URI", "mongodb://me:wrong-secret@127.0.0.1:{mongo}", "credentials"),
        ("LW_MONGODB_URI", "mongodb://me:wrong-secret/x@127.0.0.1:{mongo}", "percent-encode"),
        ("LW_MONGODB_URI", "mongodb://me:x@wrong-secret/x@127.0.0.1:{mongo}", "percent-encode"),
        ("LW_MONGODB_URI", "mongodb://me:wrong-secret@x@127.0.0.1:{mongo}", "percent-encode"),
        ("LW_MONGODB_URI", "mongodb://127.0.0.1:{mongo}/?tls=wrong-secret", "options"),
    ],
)
def test_a_wrong_store_setting_stops_the_step_before_the_program(servers, setting, value, phrase):
    value = value.format(s3=servers.minio.port, mongo=servers.mongod.port)
    run = servers.run("w", "echo ran", **{setting: value})
    run.fails(78, phrase)
    assert run.stdout == ""
    assert "wrong-secret" not in run.stderr
    assert SECRET_KEY not in run.stderr


@pytest.mark.parametrize(
    ("setting", "scheme"), [("LW_S3_ENDPOINT", "http"), ("LW_MONGODB_URI", "mongodb")]
)
def test_refused_connections_are_retried_and_then_named(servers, setting, scheme):
    address = f"127.0.0.1:{free_port()}"
    run = servers.run("w", LW_RETRY_FOR="0.3", **{setting: f"{scheme}://{address}"})
    run.fails(69, address, "refused", "LW_RETRY_FOR")
    assert "Retrying" in run.warnings


def test_logs_are_json_lines_unless_text_is_asked_for(embedded):
    line = json.loads(embedded.run("w").ok().stderr)
    assert (line["level"], line["target"], line["work"]) == ("info", "song", "w")
    text = embedded.run("w", r"mkfifo $(printf 'a\033[2J')", LW_LOG_FORMAT="text").ok().stderr
    assert text.startswith("lw: warning: these hold no data, and are left out: a\\x1b[2J")
    assert embedded.run("w", LW_LOG_LEVEL="Warning").ok().stderr == ""


def test_help_imports_no_store_library():
    command = [sys.executable, "-X", "importtime", LW, "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"pymongo", "minio", "structlog", "tenacity"}


@pytest.mark.parametrize("name", ["LW_INDIR", "LW_OUTDIR", "LW_CONTROL_DIR"])
def test_a_home_directory_is_ambiguous_in_a_pod(embedded, name):
    embedded.pod("w").prepare(**{name: "~/x", "HOME": embedded.directory}).fails(78, name, "~")
