"""Results whose every part carries one label, so that a mix of two would show."""

import json
from datetime import timedelta

from tests.support.sites import TARGET


def labelled(label):
    """A script for LW_OUTPUTS=d/."""
    return (
        f'mkdir d; echo {label} | tee x > d/f; echo \'{{"label": "{label}"}}\' > ../metadata.json'
    )


def read_label(site, work="w", target=TARGET):
    """Downloads the result as a next step would, and asserts that it is whole."""
    inputs = site.inputs(f"{work}=x;d", LW_TARGET_ID=target)
    label = json.loads((inputs.parent / "workflow.json").read_text())["metadata"][work]["label"]
    assert [(inputs / work / name).read_text() for name in ("x", "d/f")] == [f"{label}\n"] * 2
    return label


def assert_only_named_objects_remain(site):
    named = set()
    for document in site.documents():
        assert not any(entries for name, entries in document["_lw"].items() if name != "deployment")
        for record in document["works"].values():
            manifest = json.loads(site.get_object(record["prefix"] + "manifest.json"))
            keys = {entry["key"] for entry in manifest["entries"] if "key" in entry}
            named |= {record["prefix"] + key for key in {"manifest.json", *keys}}
    assert set(site.object_keys()) == named


def collect_all(site, **settings):
    return site.lw("gc", "--grace=0", "--delete", **settings)


def diagnosis(doctor):
    """The state and the text of each subject of `lw doctor`."""
    lines = doctor.stdout.splitlines()
    return {line[9:31].strip(): (line[:9].strip(), line[31:]) for line in lines}


def age_replaced_results(site, target, days):
    def age(document):
        for section in ("retired", "history"):
            for entry in document["_lw"][section].values():
                entry["since"] -= timedelta(days=days)

    site.edit(age, target)
