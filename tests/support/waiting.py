import time
from pathlib import Path


def wait_until(condition, what, seconds=60, every=0.02):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(every)
    return value


def wait_for_line(path):
    return wait_until(
        lambda: path.exists() and (text := path.read_text()).endswith("\n") and text.strip(),
        f"{path} is written",
    )


def process_state(pid):
    """The kernel's letter for the process, or None once it is gone."""
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return None
    return None if state == "Z" else state
