"""The cluster as pure data and functions, with no socket, clock or database.

`reactor.apply(state, event)` is the only way in. docs/architecture.md explains the terms.
"""
