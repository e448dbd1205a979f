"""For commands that are built on the API: joins their own streams, terminal and signals to tasks and steps.

What is printed through this file cannot drive a terminal, except by `write`.
"""

import sys
from collections.abc import Iterable


def safe(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    print(safe(text), file=sys.stderr, flush=True)


def write(data: bytes, stream: str = "out") -> None:
    file = sys.stdout if stream == "out" else sys.stderr
    file.buffer.write(data)
    file.buffer.flush()


def lines(texts: Iterable[str]) -> None:
    sys.stdout.flush()
    write("".join(f"{safe(text)}\n" for text in texts).encode())
