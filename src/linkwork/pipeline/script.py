"""A work's command: how its script is started, and how it counts in the recipe."""

import re
from collections.abc import Iterator, Mapping, Sequence

from linkwork.core.names import short_hash
from linkwork.model.wiring import Recipe, Wiring

_SHELL = "/bin/sh"  # by its path, since `env` may set any PATH
_NAME = "lw-script"

# Without inherit_errexit, which came with bash 4.4, `-e` does not hold within $(...).
# BusyBox's nproc would name every core of the machine; GNU's follows OMP_NUM_THREADS.
# The trap names the line on which the script stops, since `grep` and `[` fail without a word.
_STRICTLY = """\
set -- "$1" 'trap '\\''[[ $- != *e* ]] || echo "run: failed on line $LINENO" >&2'\\'' ERR; '
for bash in bash /bin/bash; do
  "$bash" -O inherit_errexit -c : 2>/dev/null &&
    exec "$bash" -O inherit_errexit -euo pipefail -c "$2$1" run
  "$bash" -c : 2>/dev/null && exec "$bash" -euo pipefail -c "$1" run
done
(set -o pipefail) 2>/dev/null &&
  exec /bin/sh -euo pipefail -c 'nproc() { echo "$LW_CPUS"; }; '"$1" run
echo 'There is no bash here, and /bin/sh lacks pipefail, so a failure in a pipe would go unseen.' \
'Install bash, or start the script with a #! line of its own.' >&2
exit 78
"""

# Beside the work's code, where a Python script can import that.
_AS_IT_IS = """\
printf %s "$1" > .lw-script && shift && exec "$@" "$PWD/.lw-script"
"""


# `echo` and `printf` have written all of a short text before grep can end.
_QUIET_GREP = re.compile(
    r"(?<!\|)\|&?\s*[ez]?grep\s+(?:[^|;&\n]*\s)?(?:-[a-zA-Z]*q|--quiet|--silent)"
)
_ONLY_PRINTS = re.compile(r"\b(?:echo|printf)\s[^|;&]*\Z")


def misleading_line(script: str) -> str | None:
    """One with `cmd | grep -q x`, which under pipefail is false when it finds x early.

    grep then ends, and cmd dies of SIGPIPE. In an `if`, nothing would tell of that.
    """
    for found in () if script.lstrip().startswith("#!") else _QUIET_GREP.finditer(script):
        start = script.rfind("\n", 0, found.start()) + 1
        before = script[start : found.start()]
        if not (before.lstrip().startswith("#") or _ONLY_PRINTS.search(before)):
            return script[start:].partition("\n")[0].strip()
    return None


def command_of(script: str) -> tuple[str, ...]:
    """A #! line means what it does to Linux: an interpreter, and at most one argument."""
    first_line = script.lstrip().partition("\n")[0]
    if first_line.startswith("#!") and (interpreter := first_line[2:].strip().split(maxsplit=1)):
        return _SHELL, "-c", _AS_IT_IS, _NAME, script, *interpreter
    return _SHELL, "-c", _STRICTLY, _NAME, script


def script_in(command: Sequence[str]) -> str | None:
    """The reverse of `command_of`. None for a command that is a program and its arguments."""
    match command:
        case ["/bin/sh", "-c", _, "lw-script", script, *_]:
            return script
    return None


def recipe_of(
    *,
    command: Sequence[str],
    code: object,
    env: Mapping[str, object],
    image: str | None,
    version: str,
    wiring: Wiring,
) -> Recipe:
    """`code` is `Code.digest`, None, or any JSON that stands for the files that a program gets.

    Results store these hashes, so a change to how they are made would rerun everything.
    """
    wired = {
        "depends": sorted(
            (
                (each.work, each.version, each.target, sorted(each.items))
                for each in wiring.dependencies
            ),
            key=lambda each: (each[0], str(each[2]), each[3]),
        ),
        "outputs": sorted(wiring.outputs),
        "shards": wiring.shards,
        "split": wiring.split,
        "gather": sorted((each.work, each.pattern, sorted(each.items)) for each in wiring.gathers),
        "matrix": wiring.matrix and wiring.matrix.axes,
        "when": wiring.skipped_because or wiring.when,
        "entries": sorted(map(short_hash, _long_entries(wiring))),
    }
    if (script := script_in(command)) is not None:
        command = ("/bin/sh", "-ec", script)  # how a script counts, whichever shell runs it
    parts = {"run": command, "code": code, "env": dict(env), "image": image, "version": version}
    parts["wiring"] = {name: value for name, value in wired.items() if value}
    implied = sorted(each.work for each in wiring.dependencies if each.is_implied)
    parts["hidden"] = implied, wiring.hides_index
    return {name: short_hash(part) for name, part in parts.items()}


def _long_entries(wiring: Wiring) -> Iterator[object]:
    """The entries that say more than a short one could."""
    for needed in wiring.dependencies:
        if needed.name != needed.work or needed.metadata is not None:
            yield needed.name, needed.work, needed.target, sorted(needed.items), needed.metadata
    for each in wiring.gathers:
        if each.name != each.work or each.metadata is not None or each.where or each.is_partial:
            yield each.name, each.selection, sorted(each.items), each.metadata, each.is_partial
