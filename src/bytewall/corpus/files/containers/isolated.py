"""RAR, PDF and OLE. Their libraries run in child processes, which serve one file after another."""

import json
import os
import subprocess
import sys
from collections import deque
from contextlib import suppress
from typing import Any

from bytewall.corpus.files.containers.children import Child
from bytewall.corpus.files.containers.opening import LARGEST_IN_MEMORY, Opening, Parts, held
from bytewall.corpus.files.failures import LimitError, LockedError, UnexaminedError, UnsupportedError
from bytewall.corpus.files.locations import read_chunks
from bytewall.corpus.options import MEBIBYTE

# This process's own search path, and not the working folder, which may be full of samples.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__package__}.libraries import serve; serve()"
_MOST_IDLE = 4
_RESTART_COST = 16 * MEBIBYTE  # so that files that crash a reader use up the allowance
_LONGEST_MESSAGE = 2**16
_FAILURES = {"limit": LimitError, "unsupported": UnsupportedError, "damaged": UnexaminedError}

_idle: deque[Child] = deque()
if hasattr(os, "register_at_fork"):  # a fork must not share them
    os.register_at_fork(after_in_child=_idle.clear)


def parts(opening: Opening) -> Parts:
    packed, allowance, child = opening.packed(), opening.allowance, _take_child()
    allowance.spend(packed.size * bool(opening.at))  # many may start in the same bytes
    request = {
        "kind": opening.kind,
        "size": packed.size,
        "password": opening.options.password,
        "largest": min(LARGEST_IN_MEMORY, opening.options.max_file_bytes),
        "seconds": allowance.whole_seconds_left or 0,
    }
    is_reusable = False
    try:
        pipe: Any = child.process.stdin
        with suppress(BrokenPipeError):  # it has died, and its output will say why
            pipe.write(json.dumps(request).encode() + b"\n")
            pipe.writelines(read_chunks(packed, MEBIBYTE))
            pipe.flush()
        while "name" in (message := _next_message(child, opening)):
            allowance.require(size := min(message["size"], LARGEST_IN_MEMORY))
            if len(content := child.read(size, allowance)) == size:
                yield held(str(message["name"]), content)
        is_reusable = message.get("failure") != "limit" and len(_idle) < _MOST_IDLE
    finally:
        if is_reusable:
            _idle.append(child)
        else:
            child.close()
    if message.get("failure") == "locked":
        raise LockedError(opening.kind)
    if "failure" in message:
        raise _FAILURES[message["failure"]](message["reason"])
    opening.stop = min(opening.stop, opening.at + max(1, message["stop"]))


def _take_child() -> Child:
    while True:
        try:
            child = _idle.pop()
        except IndexError:
            return Child([sys.executable, "-B", "-c", _PROGRAM, *filter(None, sys.path)], subprocess.PIPE)
        if child.process.poll() is None:
            return child
        child.close()


def _next_message(child: Child, opening: Opening) -> dict[str, Any]:
    if not (length := int.from_bytes(child.read(4, opening.allowance))):
        opening.allowance.spend(_RESTART_COST)
        raise UnexaminedError(f"damaged: {opening.kind} data ({child.failure(opening.allowance)})")
    return json.loads(child.read(min(length, _LONGEST_MESSAGE), opening.allowance))
