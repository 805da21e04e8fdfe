"""The map in CONTRIBUTING.md is that of the tree."""

import re

from tools.programs import ROOT


def test_the_map_names_each_module_and_no_other():
    package = ROOT / "src/linkwork"
    tables = (ROOT / "CONTRIBUTING.md").read_text().partition("### Which file holds what")[2]
    named = set(re.findall(r"`([a-z0-9_]+/[a-z0-9_/]+\.py)`", tables))
    modules = {str(path.relative_to(package)) for path in package.rglob("*.py")}
    assert named - modules == set()
    unnamed = (each for each in modules - named if not each.endswith("__init__.py"))
    assert [each for each in unnamed if not re.fullmatch(r"cli/\w+\.py", each)] == []
