from hypothesis import given
from hypothesis import strategies as st

from linkwork.step.logs.masking import Mask


@given(
    secrets=st.lists(st.text("ab", min_size=1, max_size=5), min_size=1, max_size=3),
    reads=st.lists(st.text("abc", min_size=1, max_size=6)),
)
def test_every_byte_of_every_secret_is_a_star_however_the_reads_fall(secrets, reads):
    text, mask = "".join(reads), Mask(secrets)
    hidden = {
        start + offset
        for secret in secrets
        for start in range(len(text))
        if text.startswith(secret, start)
        for offset in range(len(secret))
    }
    shown = b"".join(mask.feed(read.encode()) for read in [*reads, ""])
    assert shown.decode() == "".join("*" if n in hidden else c for n, c in enumerate(text))


def test_only_the_possible_start_of_a_secret_is_held_back():
    assert Mask(["hunter2"]).feed(b"a line\nhun") == b"a line\n"
