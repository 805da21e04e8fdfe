"""Takes blocks from the pages of the manual, and follows a page as its reader would."""

import doctest
import json
import re
import shlex
import shutil
import sys
from dataclasses import dataclass
from functools import wraps

from tests.support.processes import PATH_WITH_LW, Process
from tools.programs import ROOT

# A block in any other language counts as commands, so a misspelt language hides nothing.
_NOT_COMMANDS = {"json", "mermaid", "text", "yaml"}
_HEADING_OR_BLOCK = re.compile(
    r"^#+ (?P<heading>[^\n]*)"
    r"|^(?P<fence> *(?:```|~~~))(?P<language>[^\n]*)\n(?P<text>.*?)^(?P=fence)$",
    re.DOTALL | re.MULTILINE,
)
_REMEMBER = "import json, os, sys; json.dump([os.getcwd(), {**os.environ}], open(sys.argv[1], 'w'))"

followed = set()  # the blocks of the tests that have been imported


@dataclass(frozen=True)
class Block:
    page: str
    heading: str
    language: str
    text: str

    @property
    def first_line(self):
        return self.text.partition("\n")[0]

    @property
    def has_commands(self):
        return self.language not in _NOT_COMMANDS

    @property
    def file_name(self):
        """A block that starts with a comment such as `# linkwork.yaml` is a file to save."""
        found = re.fullmatch(r"# ([\w-]+\.\w+)", self.first_line)
        return found and found[1]


def pages():
    patterns = ("README.md", "CONTRIBUTING.md", "docs/*.md", "examples/*/README.md")
    return [str(path.relative_to(ROOT)) for each in patterns for path in sorted(ROOT.glob(each))]


def blocks_of(page):
    heading, blocks = "", []
    for found in _HEADING_OR_BLOCK.finditer((ROOT / page).read_text()):
        if found["heading"]:
            heading = found["heading"]
        else:
            blocks.append(Block(page, heading, found["language"], found["text"]))
    return blocks


def is_run_by_ci(block):
    """Whether each line is `make` with a target that CI makes."""
    in_ci = re.findall(r"\bmake (\w+)$", (ROOT / ".ci/run").read_text(), re.MULTILINE)
    lines = [re.match(r"make (\S+)( +\w+=.*| +#.*)?$", line) for line in block.text.splitlines()]
    return all(line and line[1] in in_ci for line in lines)


def follows(*passages):
    """Gives a test's `reader` the blocks of each `PAGE` or `PAGE#Heading`, in this order.

    The test fails if it leaves one of them out.
    """
    found = {passage: _blocks_to_follow(*passage.split("#")) for passage in passages}
    followed.update(*found.values())

    def decorate(test):
        @wraps(test)
        def checked(reader, **fixtures):
            for passage, blocks in found.items():
                assert blocks, f"{passage} has nothing to run"
                reader.ahead += blocks
            test(reader, **fixtures)
            assert reader.ahead == []

        return checked

    return decorate


def _blocks_to_follow(page, heading=None):
    return [
        block
        for block in blocks_of(page)
        if heading in (None, block.heading)
        and (block.file_name or (block.has_commands and not is_run_by_ci(block)))
    ]


class Reader:
    """One terminal: the directory and the variables carry over from block to block."""

    def __init__(self, home):
        self.directory, self._state = home / "reader", home / "terminal.json"
        self.directory.mkdir()
        # On a terminal, which the pages show, logs are text.
        self.environment = {"HOME": home, "PATH": PATH_WITH_LW, "LW_LOG_FORMAT": "text"}
        self.placeholders = {}  # what the page tells its reader to replace
        self.ahead = []

    def clone(self):
        """Makes the directory a copy of this tree, without its environments, tools and builds."""
        ignored = (line.strip("/") for line in (ROOT / ".gitignore").read_text().splitlines())
        leave_out = shutil.ignore_patterns(".git", *ignored)
        shutil.copytree(ROOT, self.directory, ignore=leave_out, dirs_exist_ok=True)

    def run(self):
        """Runs the next block. A session must print what it shows, and all else must succeed."""
        block = self._next()
        text = self._filled(block)
        if block.language == "python":
            return self._start([sys.executable, "-c", text]).ok()
        remember = shlex.join([sys.executable, "-Sc", _REMEMBER, str(self._state)])
        script = _as_session(text) if block.language == "console" else f"set -eo pipefail\n{text}"
        process = self._start(["bash", "-c", script + remember]).ok()
        if block.language == "console":
            flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(text, process.stdout, flags), process.stdout
        directory, self.environment = json.loads(self._state.read_text())
        self.directory = self.directory / directory
        return process

    def run_all(self):
        """What the blocks have printed."""
        printed = ""
        while self.ahead:
            printed += self.run().stdout
        return printed

    def start(self):
        """Starts the next block, whose last line goes on until it is stopped."""
        *before, last = self._filled(self._next()).splitlines()
        return self._start(["bash", "-ec", "\n".join([*before, f"exec env {last}"])])

    def _next(self):
        while (block := self.ahead.pop(0)).file_name:
            (self.directory / block.file_name).write_text(block.text)
        return block

    def _filled(self, block):
        text = block.text
        for placeholder, value in self.placeholders.items():
            text = text.replace(placeholder, str(value))
        return text

    def _start(self, command):
        return Process(command, self.environment, cwd=self.directory)


def _as_session(text):
    """A script that prints each command after its prompt, and then runs it."""
    commands = re.findall(r"^\$ (.*)", text, re.MULTILINE)
    return "exec 2>&1\n" + "".join(f"echo {shlex.quote(f'$ {c}')}\n{c}\n" for c in commands)


def save_pipeline_file(page, directory):
    """Saves the page's first `linkwork.yaml`, and returns the text that follows it."""
    text = (ROOT / page).read_text()
    found = re.search(r"```yaml\n(# linkwork.yaml\n.*?)```", text, re.DOTALL)
    (directory / "linkwork.yaml").write_text(found[1])
    return text[found.end() :]
