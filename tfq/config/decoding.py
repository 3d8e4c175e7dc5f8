"""From the bytes of a user's file to text."""

import io
import json

UNDECODABLE = "\ufffd"


def decoded(raw: bytes) -> str:
    """UTF-8, 16 or 32, with or without a mark, and with any line ends. A byte of another kind becomes `UNDECODABLE`.

    JSON and YAML tell these apart by the same fixed rule. A statistical detector would also guess at old code pages,
    and on a file of a few lines it takes sound UTF-8 for one of them.
    """
    return io.TextIOWrapper(io.BytesIO(raw), encoding_of(raw), errors="replace").read()


def encoding_of(raw: bytes) -> str:
    """The first four bytes are enough."""
    return json.detect_encoding(raw)
