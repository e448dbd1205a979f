"""Keeps nginx's config in step with the routes. The master has checked every word that goes into it."""

import re
import subprocess
from itertools import groupby

from gridden_agent.config import Config
from gridden_core import files
from gridden_core.records import Route

# A service sets its own limits. nginx's would end an upload at 1 MB, and a quiet connection after a minute.
_PROXY = """\
        proxy_http_version 1.1;
        proxy_set_header Host $http_host;
        proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        proxy_set_header X-Forwarded-Proto $scheme;
        proxy_set_header Upgrade $http_upgrade;
        proxy_set_header Connection $http_connection;
        proxy_connect_timeout 2s;
        proxy_read_timeout 24d;
        proxy_send_timeout 24d;
        client_max_body_size 0;
        proxy_request_buffering off;
        proxy_buffering off;
"""


def render(routes: list[Route], listen: str) -> str:
    # nginx gives a request for an unknown domain to the first server, which must not be somebody's service.
    lines = ["# Written by the gridden agent. Changes are overwritten."]
    lines += ["server {", f"    listen {listen};", "    server_name gridden.invalid;", "    return 404;", "}"]
    numbered = list(enumerate(sorted(routes, key=lambda route: (route.domain, route.location))))
    for number, route in numbered:
        # With no failure count, a copy that was slow to start is tried again at once.
        servers = [f"    server {backend} max_fails=0;" for backend in route.backends]
        lines += [f"upstream gridden_{number} {{", *servers, "}"]
    for domain, group in groupby(numbered, key=lambda pair: pair[1].domain):
        locations = {
            route.location: f"        proxy_pass http://gridden_{n};\n{_PROXY}" for n, route in group
        }
        # A longer name would not fit nginx's default hash bucket; a pattern is not hashed.
        name = domain if len(domain) <= 40 else f"~^{re.escape(domain)}$"
        lines += ["server {", f"    listen {listen};", f"    server_name {name};"]
        for location, body in ({"/": "        return 404;\n"} | locations).items():
            lines.append(f"    location {location} {{\n{body}    }}")
        lines.append("}")
    return "\n".join(lines) + "\n"


def serve(config: Config, routes: list[Route]) -> str:
    """Returns what went wrong, if anything. A config that fails nginx's check is taken back."""
    path = config.nginx_conf
    try:
        before = path.read_bytes() if path.exists() else b""
        files.write_private(path, render(routes, config.ingress_listen).encode())
        try:
            _nginx(config, "-t", "-q")
        except (OSError, subprocess.SubprocessError):
            files.write_private(path, before)
            raise
        _nginx(config, "-s", "reload")
    except subprocess.CalledProcessError as error:
        return f"nginx does not take the routes: {' '.join(error.stderr.split())[:300]}"
    except (OSError, subprocess.SubprocessError) as error:
        return f"nginx does not take the routes: {error}"
    return ""


def _nginx(config: Config, *arguments: str) -> None:
    subprocess.run([*config.nginx, *arguments], check=True, capture_output=True, errors="replace", timeout=30)
