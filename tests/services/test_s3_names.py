"""Names that a store would refuse or respell."""

from tests.support import hosted
from tests.support.trees import paths_got

NAMES = ["caf\u00e9", "cafe\u0301", "a\\b", "a\rb", "a\nb"]
TARGETS = ["caf\u00e9", "cafe\u0301", "a\\b", "\\a\\\\b\\"]


def awkward_files(site, label):
    """Each name as a loose file, a directory, and a large and a packed file in a directory."""
    root = site.scratch()
    paths = ["d/a/b", *(form.format(n) for n in NAMES for form in ("{}", "d/{}", "d {}/large"))]
    for path in [*paths, *(f"d {name}/packed" for name in NAMES)]:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        padding = bytes(2**20 if "/" in path and "packed" not in path else 0)
        (root / path).write_bytes(f"{label} {path}".encode() + padding)
    return root


def contents_of(root):
    return {path.relative_to(root): path.read_bytes() for path in paths_got(root) if path.is_file()}


def assert_reads(site, target, files):
    got = site.scratch() / "got"
    site.lw("get", target, "w", "--output", got).ok()
    assert contents_of(got) == contents_of(files)


def assert_awkward_names_work(site, targets):
    for label in ("old", "new"):
        files = {target: awkward_files(site, f"{label} {target}") for target in targets}
        for target in targets:
            site.put_directory(target, "w", files[target])
    both = len(site.object_keys())
    site.lw("gc", "--grace=0", "--delete", "--sources").ok()
    assert len(site.object_keys()) == both / 2
    site.lw("verify").ok()
    for target in targets:
        assert_reads(site, target, files[target])


def test_on_r2(servers, s3_proxy):
    s3_proxy.handle = hosted.r2
    servers.settings |= s3_proxy.settings
    assert_awkward_names_work(servers, TARGETS[:2])


def test_on_gcs(servers, s3_proxy):
    s3_proxy.handle = hosted.gcs(servers)
    servers.settings |= s3_proxy.settings
    assert_awkward_names_work(servers, ["song"])


def test_on_minio(servers):
    assert_awkward_names_work(servers, ["a\\cafe\u0301"])
