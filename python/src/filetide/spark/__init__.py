"""A streaming source for Spark 4: `spark.readStream.format("filetide")`."""

from filetide.spark.source import register

__all__ = ["register"]
