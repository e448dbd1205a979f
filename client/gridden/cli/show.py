"""What the commands share: the client, and output that cannot drive a terminal."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, TypeVar

import click
import msgspec

from gridden.client import Client
from gridden.stdio import lines as lines
from gridden.stdio import safe as safe
from gridden.stdio import say as say
from gridden.stdio import write as write

Function = TypeVar("Function", bound=Callable[..., object])

json_option = click.option("--json", "json", is_flag=True, help="Print JSON.")


def credentials_option(function: Function) -> Function:
    def remember(context: click.Context, _: click.Parameter, path: str | None) -> None:
        if path:
            context.meta["credentials"] = path

    text = "Default: $GRIDDEN_CREDENTIALS, then your config folder, then the cluster of `gridden up`."
    return click.option("--credentials", metavar="FILE", expose_value=False, callback=remember, help=text)(
        function
    )


def stacked(decorators: Sequence[Any]) -> Callable[[Function], Function]:
    """As if they stood above a function in this order."""

    def decorate(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def command(
    group: click.Group | None = None, name: str | None = None, **settings: object
) -> Callable[[Callable[..., object]], click.Command]:
    """A command that talks to a master. What it returns is the exit code."""

    def make(function: Callable[..., object]) -> click.Command:
        made = click.command(name, context_settings=settings)(credentials_option(function))
        if group:
            group.add_command(made)
        return made

    return make


def client() -> Client:
    return Client(click.get_current_context().meta.get("credentials"), on_trouble=_notice)


@cache
def _notice(text: str) -> None:
    say(f"gridden: {text}")


def json_text(value: object) -> bytes:
    text = msgspec.json.format(msgspec.json.encode(value), indent=2)
    if text.isascii() and b"\x7f" not in text:
        return text
    return re.sub(rb"\x7f|\xc2[\x80-\x9f]", lambda control: b"\\u00%02x" % control[0][-1], text)


def as_json(value: object) -> None:
    write(json_text(value) + b"\n")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return wcswidth(text)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[safe("" if cell is None else str(cell)) for cell in row] for row in (headers, *rows) if row]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    padded = (zip(row, widths, strict=True) for row in cells)
    lines("  ".join(cell + " " * (width - _width(cell)) for cell, width in row).rstrip() for row in padded)


def moment(seconds: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds)) if seconds else ""


def counts(by_state: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in by_state.items() if count)
