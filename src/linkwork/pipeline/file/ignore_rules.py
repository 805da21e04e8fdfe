"""What stays behind when `code` names a directory. Code is copied to where many can read it."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # it is slow to import, and only a directory of code needs it
    from pathspec import GitIgnoreSpec

WHY_HELD_BACK = (
    "What git ignores, what only its owner may read and what usually holds credentials goes only "
    "if `code` names it"
)
_HISTORY_AND_CACHES = re.compile(
    r"__pycache__|\.(git(ignore|attributes|modules|keep|hub)?|hg|svn|linkwork|snakemake|nextflow.*"
    r"|venv|tox|nox|(.*_)?cache|hypothesis|ipynb_checkpoints|idea|vscode|DS_Store|[_#].*|.*\.sw.)"
)
_CREDENTIALS = re.compile(
    r"\.(env(rc|\..*)?|aws|azure|docker|gnupg|kube|ssh|netrc|npmrc|pypirc|pgpass|Renviron|s3cfg"
    r"|boto|git-credentials|secrets?)|id_(rsa|dsa|ecdsa|ed25519)"
)


def is_never_code(name: str) -> bool:
    return bool(_HISTORY_AND_CACHES.fullmatch(name))


@dataclass(frozen=True)
class IgnoreRules:
    """The patterns that git applies in one directory: each file of them, and where it applies."""

    rules: tuple[tuple[Path, "GitIgnoreSpec"], ...]

    @classmethod
    def of_named(cls, directory: Path) -> "IgnoreRules":
        """To name a directory overrides the patterns that ignore it as a whole."""
        from pathspec import GitIgnoreSpec

        directory, rules = Path(os.path.abspath(directory)), []
        for base, file in _ignore_files_above(directory):
            own = f"{directory.relative_to(base)}/"
            patterns = (each for each in _read(file).patterns if each.include is not None)
            kept = [each for each in patterns if base == directory or not each.match_file(own)]
            rules.append((base, GitIgnoreSpec(kept)))
        return cls(tuple(rules)).within(directory)

    def within(self, directory: Path) -> "IgnoreRules":
        directory = Path(os.path.abspath(directory))
        return IgnoreRules((*self.rules, (directory, _read(directory / ".gitignore"))))

    def holds_back(self, path: Path) -> bool:
        names = path.name, os.path.basename(os.path.realpath(path))  # a link brings its target
        return any(map(_CREDENTIALS.fullmatch, names)) or self._ignores(path) or _is_private(path)

    def _ignores(self, path: Path) -> bool:
        slash = "/" * os.path.isdir(path)
        for base, spec in reversed(self.rules):  # the nearest file that speaks of it decides
            verdict = spec.check_file(os.path.relpath(path, base) + slash).include
            if verdict is not None:
                return verdict
        return False


def _is_private(path: Path) -> bool:
    with suppress(OSError):  # whoever packs it says what is wrong
        return not path.stat().st_mode & 0o044
    return False


def _ignore_files_above(directory: Path) -> Iterator[tuple[Path, Path]]:
    """From the weakest to the strongest. Outside a repository, every .gitignore above counts."""
    above = list(directory.parents)
    top = next((each for each in (directory, *above) if os.path.exists(each / ".git")), None)
    if top:
        yield from ((top, file) for file in _own_ignore_files(top))
    for each in reversed(above):
        if not top or each.is_relative_to(top):
            yield each, each / ".gitignore"


def _own_ignore_files(top: Path) -> Iterator[Path]:
    """The user's own file of patterns, and then the clone's."""
    home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    for question in (
        ["config", "--path", f"--default={home}/git/ignore", "core.excludesFile"],
        ["rev-parse", "--git-path", "info/exclude"],
    ):
        with suppress(FileNotFoundError):  # a machine without git has neither
            answer = subprocess.run(["git", *question], cwd=top, capture_output=True).stdout
            yield top / os.fsdecode(answer).rstrip("\n")


def _read(file: Path) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    patterns: list[GitIgnoreSpecPattern] = []
    with suppress(OSError):
        for line in file.read_text("utf-8-sig", "surrogateescape").splitlines():
            with suppress(ValueError):  # git, too, passes over a line that is no pattern
                patterns.append(GitIgnoreSpecPattern(line))
    return GitIgnoreSpec(patterns)
