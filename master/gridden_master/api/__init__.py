"""Answers clients. A handler checks who asks and what, reads the model or applies an event, and returns the reply."""

from gridden_master.api import admin, control, entries, grids, jobs, listings, streams
from gridden_master.api.context import Caller, Context
from gridden_master.api.dispatch import Dispatcher

__all__ = [
    "Caller",
    "Context",
    "Dispatcher",
    "admin",
    "control",
    "entries",
    "grids",
    "jobs",
    "listings",
    "streams",
]
