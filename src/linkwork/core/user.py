"""Who is running this command."""

import getpass
import os
import socket
from contextlib import suppress
from functools import cache

from linkwork.core.text import printable


@cache
def user_name() -> str:
    name = str(os.getuid())
    with suppress(KeyError, OSError):  # in a container, a user may have no name
        name = getpass.getuser()
    return printable(f"{name}@{socket.gethostname()}")
