"""Where a user's credentials and local cluster are."""

import os
from pathlib import Path

from gridden_core.errors import Unreachable


def _xdg(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "gridden"


def home() -> Path:
    return Path(os.environ.get("GRIDDEN_HOME") or _xdg("XDG_STATE_HOME", ".local/state")).absolute()


def config() -> Path:
    return _xdg("XDG_CONFIG_HOME", ".config")


def admin_credentials(cluster_home: Path) -> Path:
    return cluster_home / "master" / "admin.toml"


def credentials() -> Path:
    if given := os.environ.get("GRIDDEN_CREDENTIALS"):
        return Path(given)
    own = config() / "credentials.toml"
    for path in (own, admin_credentials(home())):
        if os.path.exists(path):
            return path
    raise Unreachable(f"there is no cluster to talk to; run `gridden up`, or put your credentials in {own}")


def has_credentials() -> bool:
    try:
        return os.access(credentials(), os.R_OK)
    except Unreachable:
        return False
