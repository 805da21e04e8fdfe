"""A directory with a pipeline file, as a user has one."""

import json

import yaml

from tests.support.processes import LW, Process


class Project:
    """Without a site it has no store setting at all. Its programs note each start in `ran`.

    They get $HERE, a directory that they share with the test.
    """

    def __init__(self, directory, site=None):
        self.directory = directory / "project"
        self.directory.mkdir()
        self.settings = dict(site.settings) if site else {"TMPDIR": directory}
        self.here, self._noted = directory, 0

    def write(self, works, **top):
        noted = {
            name: work | {"run": f'echo "{name}@$LW_TARGET_ID" >> "$HERE/ran"\n{work["run"]}'}
            if isinstance(work["run"], str)
            else work
            for name, work in works.items()
        }
        defaults = top.get("defaults", {})
        defaults = defaults | {"env": {"HERE": str(self.here)} | defaults.get("env", {})}
        file = top | {"defaults": defaults, "works": noted}
        return self.save("linkwork.yaml", yaml.safe_dump(file))

    def save(self, name, text):
        (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (self.directory / name).write_text(text)
        return self

    def lw(self, *arguments, stdin=b"", **settings):
        return Process([LW, *arguments], self.settings | settings, stdin, cwd=self.directory)

    def submit(self, *arguments, **settings):
        return self.lw("submit", "--local", *arguments, **settings)

    def put(self, target, work="source", metadata=None, **files):
        for name, text in files.items():
            (self.here / name).write_text(text)
        names = ["--target", target, "--work", work, "--version=1", "--metadata=-"]
        given = json.dumps(metadata or {}).encode()
        return self.lw("put", *names, *(self.here / name for name in files), stdin=given).ok()

    def cat(self, *arguments):
        return self.lw("cat", *arguments).ok().stdout

    def status(self, target):
        return json.loads(self.lw("status", target, "--json").ok().stdout)["works"]

    def ran(self):
        """The programs that have started since this was last asked."""
        path = self.here / "ran"
        lines = path.read_text().splitlines() if path.exists() else []
        news, self._noted = lines[self._noted :], len(lines)
        return sorted(news)
