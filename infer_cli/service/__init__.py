"""A device in a process of its own. docs/service.md describes the protocol."""
