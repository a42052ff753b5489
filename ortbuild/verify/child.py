"""The process that loads a library: it answers a `Runner`'s requests until its input ends."""

import faulthandler
import os
import pickle
import sys
from collections.abc import Sequence
from pathlib import Path

from ortbuild.verify.capi import Library
from ortbuild.verify.ffi import CtypesFfi, ProbeFfi
from ortbuild.verify.values import Refused, UnsupportedValue

if sys.platform != "win32":
    import resource


def serve(seconds: float, probe: Sequence[str]) -> None:
    """`probe` is the command of an emulated program that loads the library, or empty to load it here."""
    if sys.platform != "win32":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Whatever the library prints must not land among the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    ffi = ProbeFfi(probe, wide_paths=probe[-1].endswith(".exe")) if probe else CtypesFfi()
    library = Library(ffi)
    with replies, Path(os.devnull).open("w") as devnull:
        while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            method, arguments = pickle.load(sys.stdin.buffer)
            # The parent enforces the limit. This ends a hung library whose parent was killed.
            faulthandler.dump_traceback_later(2 * seconds, exit=True, file=devnull)
            try:
                reply = getattr(library, method)(*arguments)
            except (Refused, UnsupportedValue) as error:
                reply = error
            faulthandler.cancel_dump_traceback_later()
            pickle.dump(reply, replies)
            replies.flush()
        ffi.close()


if __name__ == "__main__":
    serve(float(sys.argv[1]), sys.argv[2:])
