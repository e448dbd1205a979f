"""Lists a user's accounts, which is all that Snakemake asks of it. Any account is taken, and kept as a label."""

import os

from gridden import stdio
from gridden_slurm import fields
from gridden_slurm.arguments import Syntax
from gridden_slurm.errors import insist
from gridden_slurm.site import Site

SYNTAX = Syntax(
    "sacctmgr [-n] list user [NAME] format=account",
    "n:noheader",
    "s:associations p:parsable P:parsable2 Q:quiet",
)


def run(words: list[str]) -> int:
    given, others = SYNTAX.read(words, mixed=True)
    asked = [word.lower().partition("%")[0] for word in others]
    insist(
        asked[:1] in (["list"], ["show"]) and asked[-1] == "format=account",
        "gridden keeps no accounts, and takes any; this command has only `list user format=account`",
    )
    site = Site()
    used = map(fields.account, site.client.entries(owners=[site.status.you]))
    accounts = [*site.names.accounts, *used, os.environ.get("SBATCH_ACCOUNT") or fields.DEFAULT_ACCOUNT]
    stdio.lines(["Account"] * ("noheader" not in given) + list(dict.fromkeys(accounts)))
    return 0
