"""What an S3Proxy can do to a request."""

import itertools
from dataclasses import replace

from tests.support.proxies import Reply


def error(status, code=None):
    body = f"<?xml version='1.0'?>\n<Error><Code>{code}</Code></Error>".encode() if code else b""
    return lambda request: Reply(status, body)


def reset(request):
    return None


def stall(request):
    request.proxy.closing.wait(60)


def lose_reply(request):
    request.forward()


def cut_reply(request):
    reply = request.forward()
    return replace(reply, cut_at=len(reply.body) * 9 // 10)


def flipped(data):
    middle = len(data) // 2
    return data and data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def flip_request(request):
    return replace(request, body=flipped(request.body)).forward()


def flip_reply(request):
    reply = request.forward()
    return replace(reply, body=flipped(reply.body))


def inject(proxy, fault, method, part_of_path, times=1):
    """Spoils the first `times` matching requests. Returns the list of those spoiled."""
    seen, spoiled = itertools.count(), []

    def handle(request):
        if request.method == method and part_of_path in request.path and next(seen) < times:
            spoiled.append(request)
            return fault(request)
        return request.forward()

    proxy.handle = handle
    return spoiled


def is_commit(message):
    return b"update\0" in message[:64] and b"manifest_sha256" in message
