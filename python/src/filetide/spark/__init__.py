"""Attaches the jar of `spark.readStream.format("filetide")` to a session that was started without it."""

from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from filetide.errors import FiletideError

__all__ = ["jar", "register"]

_JARS = Path(__file__).parent / "jars"
_PROVIDER = "org/apache/spark/sql/filetide/FiletideProvider.class"


def jar(spark_version: str) -> Path:
    """The jar for a version of Spark, such as `pyspark.__version__`, to put in `spark.jars`."""
    scala = _scala_of(spark_version)
    found = sorted(_JARS.glob(f"filetide-spark_{scala}-*.jar"), key=lambda path: path.stat().st_mtime)
    if not found:
        raise FiletideError(
            f"this installation of filetide has no filetide-spark_{scala} jar",
            "run `mvn -f spark package` and install the package again, or put that jar in spark.jars",
        )
    return found[-1]


def register(spark: SparkSession) -> None:
    """Makes `format("filetide")` known to a session and its executors. Does nothing if it is known already."""
    session: Any = spark
    if type(spark).__module__.startswith("pyspark.sql.connect."):
        session.addArtifacts(str(jar(spark.version)))
        return

    jvm = session._jvm
    loader = jvm.Thread.currentThread().getContextClassLoader()
    if loader.getResource(_PROVIDER) is not None:
        return
    scala = jvm.scala.util.Properties.versionNumberString()
    if not scala.startswith(_scala_of(spark.version)):
        raise FiletideError(f"filetide has no jar for Spark {spark.version} on Scala {scala}")
    path = jar(spark.version)
    _loader_of_spark_jars(jvm, loader).addURL(jvm.java.io.File(str(path)).toURI().toURL())
    session._jsc.addJar(path.as_uri())


def _scala_of(spark_version: str) -> str:
    if spark_version.startswith("3.5."):
        return "2.12"
    if spark_version.startswith("4."):
        return "2.13"
    raise FiletideError(f"filetide needs Spark 3.5 or 4, not {spark_version}")


def _loader_of_spark_jars(jvm: Any, loader: Any) -> Any:
    """Every thread of the driver sees this one, unlike the loader of `ADD JAR`."""
    mutable = jvm.java.lang.Class.forName("org.apache.spark.util.MutableURLClassLoader")
    outermost = None
    while loader is not None:
        if mutable.isInstance(loader):
            outermost = loader
        loader = loader.getParent()
    if outermost is None:
        raise FiletideError("cannot attach a jar to this Spark", "put filetide's jar in spark.jars")
    return outermost
