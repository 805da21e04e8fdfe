"""Which files go with a work's `code`."""

import io
import subprocess
import tarfile

import pytest

from linkwork.pipeline.file.code import BadCode, pack_code


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)

    def write(files):
        for name, text in files.items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.chmod(0o600 if name.endswith("id_rsa") else 0o644)
        return tmp_path

    return write


def packed(directory, *paths):
    code = pack_code(directory, paths)
    with tarfile.open(fileobj=io.BytesIO(code.archive)) as archive:
        return archive.getnames(), list(code.held_back)


def test_what_is_ignored_or_private_goes_only_if_it_is_named(tree):
    secret = ["settings.env", "id_rsa", ".env"]
    top = tree(dict.fromkeys(["a.py", *secret], "") | {".gitignore": "\ufeffsettings.env\r\n"})
    assert packed(top, ".") == (["a.py"], sorted(secret))
    assert packed(top, ".", *secret) == (sorted(["a.py", *secret]), [])


def test_names_with_a_dot_go_but_not_history_and_caches(tree):
    left_out = ["conf/.git/HEAD", "conf/__pycache__/a.pyc", "conf/.mypy_cache/a", "conf/.a.swp"]
    top = tree(dict.fromkeys(["conf/.params", "conf/.more/a", *left_out], ""))
    assert packed(top, "conf") == (["conf/.more/a", "conf/.params"], [])


def test_it_ignores_what_git_does(tree):
    files = ["a.key", "b.log", "keep.log", "c.mine", "d.py", "lib/e.log", "lib/f.tmp", "data/g"]
    patterns = {
        "home/.config/git/ignore": "*.mine\n",
        "repo/.gitignore": "*.log\n!\n/sub/data/\n/d.py\n",
        "repo/sub/.gitignore": "!keep.log\n",
        "repo/sub/lib/.gitignore": "*.tmp\n!e.log\n",
        ".gitignore": "*.py\n",  # outside the repository
    }
    sub = tree({f"repo/sub/{name}": "" for name in files} | patterns) / "repo/sub"
    subprocess.run(["git", "init", "--quiet", sub.parent], check=True)
    tree({"repo/.git/info/exclude": "*.key\n"})
    listed = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], cwd=sub)
    by_git = [name for name in listed.decode().split() if ".gitignore" not in name]
    assert packed(sub, ".")[0] == by_git == ["d.py", "keep.log", "lib/e.log"]


def test_a_named_directory_goes_though_it_is_ignored_but_not_what_is_ignored_within(tree):
    top = tree({".gitignore": "build/\n*.env\n", "build/tool": "", "build/a.env": ""})
    assert packed(top, ".", "build") == (["build/tool"], ["build/a.env"])


def test_a_directory_with_nothing_else_says_why_it_is_empty(tree):
    with pytest.raises(BadCode, match=r"holds only keys/id_rsa.*only its owner"):
        packed(tree({"keys/id_rsa": ""}), "keys")
