"""Exactly-once loading into Delta Lake."""

from filetide.delta.loader import Progress, load

__all__ = ["Progress", "load"]
