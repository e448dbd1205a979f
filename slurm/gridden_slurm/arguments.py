"""Reads a command line as GNU's getopt_long does. Python's own modules lack `--option[=VALUE]`."""

import sys
import textwrap
from collections.abc import Iterable, Sequence

from gridden import stdio
from gridden_slurm import SLURM_VERSION
from gridden_slurm.errors import Failure, insist

Given = dict[str, str]  # by the option's first long name. One without a value has ""


class Syntax:
    """An option is declared like `t:time=`, `I:immediate?` or `ntasks-per-node|tasks-per-node=`.

    `=` is a value that must follow, `?` one that may be attached, and `,` a list that grows with each mention.
    """

    def __init__(
        self, usage: str, honoured: str, harmless: str = "", refused: str = "", code: int = 1
    ) -> None:
        """The harmless ones are taken and have no effect. `code` is the exit code for a mistake."""
        self._usage, self._code = usage, code
        self._groups = honoured.split(), harmless.split(), refused.split()
        self._longs: dict[str, tuple[str, str]] = {}  # by spelling: its name, and the mark of its value
        self._shorts: dict[str, tuple[str, str]] = {}
        for declared in f"{refused} {harmless} help|usage V:version {honoured}".split():
            short, _, names = declared.rpartition(":")
            mark = names[-1] if names[-1] in "=?," else ""
            spellings = names.removesuffix(mark).split("|")
            self._longs |= dict.fromkeys(spellings, (spellings[0], mark))
            self._shorts |= dict.fromkeys(short, (spellings[0], mark))
        self._refused = set(map(_name, self._groups[2]))

    def read(self, words: Sequence[str], mixed: bool = False) -> tuple[Given, list[str]]:
        """Returns the options and the other words. The first of those ends the options, unless they are `mixed`."""
        given: Given = {}
        others, left = list[str](), list(reversed(words))
        while left:
            word = left.pop()
            if word == "--":
                break
            if word.startswith("--"):
                self._take(given, *self._long(word, left))
            elif word.startswith("-") and len(word) > 1:
                for name, mark, value in self._cluster(word, left):
                    self._take(given, name, mark, value)
            else:
                others.append(word)
                if not mixed:
                    break
        return given, others + left[::-1]

    def read_options(self, words: Sequence[str]) -> Given:
        given, others = self.read(words, mixed=True)
        insist(not others, f"Unrecognized option: {' '.join(others)[:100]}", self._code)
        return given

    def _long(self, word: str, left: list[str]) -> tuple[str, str, str]:
        spelling, equals, value = word[2:].partition("=")
        found = (
            {self._longs[spelling]}
            if spelling in self._longs
            else {option for long, option in self._longs.items() if long.startswith(spelling)}
        )
        insist(found, f"unrecognized option '--{spelling[:50]}'; see --help", self._code)
        if len(found) > 1:
            possible = " ".join(sorted(f"--{name}" for name, _ in found))
            raise Failure(f"option '--{spelling}' is ambiguous; possibilities: {possible}", self._code)
        ((name, mark),) = found
        insist(mark or not equals, f"option '--{name}' doesn't allow an argument", self._code)
        return name, mark, value if equals else self._following(name, mark, left)

    def _cluster(self, word: str, left: list[str]) -> Iterable[tuple[str, str, str]]:
        for at, letter in enumerate(word[1:], start=2):
            insist(letter in self._shorts, f"invalid option -- '{letter}'; see --help", self._code)
            name, mark = self._shorts[letter]
            yield name, mark, mark and (word[at:] or self._following(name, mark, left))
            if mark:
                return

    def _following(self, name: str, mark: str, left: list[str]) -> str:
        if mark in ("", "?"):
            return ""
        insist(left, f"option '--{name}' requires an argument", self._code)
        return left.pop()

    def _take(self, given: Given, name: str, mark: str, value: str) -> None:
        insist(name not in self._refused, f"gridden cannot honour --{name}; leave it out")
        if name in ("help", "version"):
            stdio.lines(self._help() if name == "help" else [f"slurm {SLURM_VERSION}"])
            sys.exit(0)
        given[name] = f"{given[name]},{value}" if mark == "," and name in given else value

    def _help(self) -> Iterable[str]:
        yield from f"Usage: {self._usage}".splitlines()
        yield "This is gridden's translation of Slurm's command. Its options mean what they do in Slurm."
        for title, group in zip(("Honoured", "Taken, with no effect", "Refused"), self._groups, strict=True):
            if group:
                listed = ", ".join(map(_spelling, sorted(group, key=_name)))
                yield ""
                yield from textwrap.wrap(
                    f"{title}: {listed}", 100, subsequent_indent="  ", break_on_hyphens=False
                )


def _name(declared: str) -> str:
    return declared.rpartition(":")[2].rstrip("=?,").partition("|")[0]


def _spelling(declared: str) -> str:
    return f"-{declared[0]}/" * (":" in declared) + f"--{_name(declared)}"


def listed(given: Given, name: str) -> list[str] | None:
    return [word.strip() for word in given[name].split(",") if word.strip()] if name in given else None
