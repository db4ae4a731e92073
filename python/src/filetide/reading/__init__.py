"""Turns files into Arrow rows for the Delta loader.

A file is parsed into chunks of untyped values (`formats`), which serve to find a schema (`infer`) and are then fitted
to one (`fit`). `Reader` joins the steps.
"""

from filetide.reading.options import ReadOptions
from filetide.reading.reader import Reader

__all__ = ["ReadOptions", "Reader"]
