import json
from urllib.parse import quote

import urllib3

from tests.support.waiting import wait_until
from tools.cluster import TOKEN


def work_path(target, work):
    return f"/targets/{quote(target, safe='')}/works/{work}"


class Service:
    def __init__(self, address, token=TOKEN):
        self.url, self.token = f"http://{address}", token
        self._http = urllib3.PoolManager(retries=False, timeout=300, maxsize=32)

    def request(self, method, path, headers=None, **options):
        headers = {"Authorization": f"Bearer {self.token}"} if headers is None else headers
        # Through a forwarded port, a client learns too late that an idle connection was closed.
        headers = {**headers, "Connection": "close"}
        return self._http.request(method, self.url + path, headers=headers, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, target, work, query="", **options):
        return self.request("POST", f"{work_path(target, work)}?{query}", **options)

    def events(self, target):
        reply = self.get(f"/events?target={quote(target, safe='')}", preload_content=False)
        return (json.loads(line[5:]) for line in reply if line.startswith(b"data:"))

    @classmethod
    def started_by(cls, process):
        """The service of an `lw serve` that made its own token up."""
        wait_until(lambda: "token=" in process.stdout or process.popen.poll(), "it serves")
        assert "token=" in process.stdout, process.stderr
        address, token = process.stdout.strip().rpartition("http://")[2].split("/?token=")
        return cls(address, token)
