import os
from pathlib import Path

from tests.support.processes import LW, Process
from tests.support.tools import ROOT


def test_the_demo_hears_the_notes_that_it_wrote(tmp_path):
    path = f"{Path(LW).parent}:{os.environ['PATH']}"
    demo = Process(["sh", ROOT / "images/demo/demo.sh", tmp_path], {"PATH": path}).ok()
    assert "song-42 lasts 2 seconds: A C# E A" in demo.stdout
    assert '"analyse" has no result' in demo.stderr
