"""Reads a job file in AntDen's form, as YAML or JSON."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import yaml

from gridden import parts
from gridden_core import files, limits
from gridden_core.errors import BadInput, hint
from gridden_core.jobs import JobSpec, Part, require
from gridden_core.resources import Triple
from gridden_core.units import parse_pairs, parse_size, parse_time

_JOB = ("conf", "group", "nice", "name", "domain", "jobid", "owner")
_PART = ("executer", "scheduler", "ingress")
_SCHEDULER = ("count", "resources", "envhard", "envsoft", "ip", "timelimit")


class _Loader(yaml.SafeLoader):
    """Values stay as typed: `exec: true` is a command, and `1.10` is not 1.1."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        if not hasattr(node, "flat"):
            _unique((key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode))
            super().flatten_mapping(node)
            require(len(node.value) < 1000, "a mapping has over 1,000 keys")
            node.flat = True  # type: ignore[attr-defined]


_Loader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile("<<$"), ["<"])
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("(~|null|)$"), ["~", "n", ""])


def read(path: str) -> JobSpec:
    return parse(files.decode(files.read_bytes(path, limits.JOB_FILE_BYTES), path), path)


def parse(text: str, source: str) -> JobSpec:
    try:
        return _job(_load(text))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = "; indent with spaces" if "'\\t'" in (error.problem or "") else ""
        raise BadInput(f"{source}{line}: {error.problem}{remedy}") from None
    except RecursionError:
        raise BadInput(f"{source} is nested too deeply") from None
    except (yaml.YAMLError, ValueError, BadInput) as error:
        raise BadInput(f"{source}: {str(error).splitlines()[0]}") from None


def _load(text: str) -> object:
    # JSON is all but YAML: it may be indented by tabs, and it escapes emoji another way.
    with suppress(json.JSONDecodeError):
        return json.loads(text, parse_int=str, parse_float=str, object_pairs_hook=_unique)
    return yaml.load(text, _Loader)


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        require(key not in mapping, f"the key {key} is given twice")
        mapping[key] = value
    return mapping


def _mapping(value: object, where: str, known: tuple[str, ...]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BadInput(f"{where} must be a mapping, with keys from: {', '.join(known)}")
    mapping = _unique((str(key).strip().lower(), item) for key, item in value.items())
    for key in sorted(mapping.keys() - known):
        raise BadInput(
            f"{where} has the unknown key {key}{hint(key, known) or '; it knows ' + ', '.join(known)}"
        )
    return {key: item for key, item in mapping.items() if item is not None}


def _text(value: object, where: str) -> str:
    if not isinstance(value, str):
        raise BadInput(f"{where} must be one word, number or text")
    return value


def _number(value: object, where: str, whole: bool = False) -> float:
    text = _text(value, where)
    with suppress(ValueError):
        if abs(number := float(text)) < 1e15 and not (whole and number % 1):
            return number
    raise BadInput(f"{where} must be a {'whole ' if whole else ''}number, not {text[:50]!r}")


def _job(document: object) -> JobSpec:
    require(document, "the file is empty")
    job = _mapping({"conf": document} if isinstance(document, list) else document, "the job", _JOB)
    conf = job.get("conf")
    if not (conf and isinstance(conf, list) and len(conf) <= limits.JOB_PARTS):
        raise BadInput(f"conf must be a list of 1 to {limits.JOB_PARTS:,} parts")
    domain = _text(job.get("domain", ""), "domain")
    return JobSpec(
        [_part(part, f"part {number}", domain) for number, part in enumerate(conf, 1)],
        name=_text(job.get("name", ""), "name"),
        group=_text(job.get("group", ""), "group").strip() or None,
        nice=int(_number(job.get("nice", "5"), "nice", whole=True)),
    )


def _part(value: object, where: str, domain: str) -> Part:
    conf = _mapping(value, where, _PART)
    executer = _mapping(conf.get("executer"), f"{where}'s executer", ("name", "param"))
    name = _text(executer.get("name", "exec"), f"{where}'s executer name")
    require(name.lower() == "exec", f"{where} has the executer {name}; the only one is exec")
    param = _mapping(executer.get("param"), f"{where}'s param", ("exec", "runtime"))
    scheduler = _mapping(conf.get("scheduler", {}), f"{where}'s scheduler", _SCHEDULER)
    part = Part(
        argv=parts.shell_argv(_text(param.get("exec"), f"{where}'s exec").encode()),
        resources=_resources(scheduler["resources"], where) if "resources" in scheduler else [parts.ONE_CORE],
        count=int(_number(scheduler.get("count", "1"), f"{where}'s count", whole=True)),
        envhard=_pairs(scheduler.get("envhard", ""), f"{where}'s envhard"),
        envsoft=_pairs(scheduler.get("envsoft", ""), f"{where}'s envsoft"),
        on=_text(scheduler.get("ip", ""), f"{where}'s ip").strip() or None,
    )
    if "timelimit" in scheduler:
        part.time_limit_s = parse_time(_text(scheduler["timelimit"], f"{where}'s timelimit"))
    ingress = _mapping(conf.get("ingress", {}), f"{where}'s ingress", ("domain", "location"))
    if ingress or (domain and any(kind == "PORT" for kind, _, _ in part.resources)):
        its_domain = _text(ingress.get("domain", domain), f"{where}'s domain")
        part.ingress = parts.ingress(its_domain, _text(ingress.get("location", "/"), f"{where}'s location"))
    return part


def _pairs(value: object, where: str) -> dict[str, str]:
    if isinstance(value, dict):
        return {_text(key, where): _text(item, where) for key, item in value.items()}
    return parse_pairs(
        [_text(item, where) for item in value] if isinstance(value, list) else _text(value, where)
    )


def _resources(value: object, where: str) -> list[Triple]:
    shape = f"{where}'s resources must be triples like [CPU, ., 1024]"
    if not isinstance(value, list):
        raise BadInput(shape)
    triples: list[Triple] = []
    for triple in [value] if value and not isinstance(value[0], list) else value:
        require(
            isinstance(triple, list) and len(triple) == 3 and all(isinstance(x, str) for x in triple), shape
        )
        kind, id_, amount = (word.strip() for word in triple)
        size = parse_size(amount) if kind.upper() == "MEM" else _number(amount, f"{where}'s amount of {kind}")
        triples += parts.request(kind, id_, size)
        require(
            len(triples) <= limits.TASK_RESOURCES, f"{where} has over {limits.TASK_RESOURCES:,} resources"
        )
    return triples
