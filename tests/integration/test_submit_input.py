"""What `lw submit` refuses before it looks for a cluster."""

import pytest


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b"one\r\n\r\ntwo,three\r\n", "line 3"),
        (b"one\ta second column\n", "several cells"),
        ("one\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_ambiguous_list_of_targets(embedded, content, phrase):
    embedded.lw("submit", "w", "--targets=-", stdin=content).fails(65, phrase)


def test_a_list_of_targets_needs_a_work(embedded):
    assert embedded.lw("submit", "--targets=-", stdin=b"t").wait() == 2
