"""Spark with two executors, each in a JVM of its own, on loopback."""

import os
import sys
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession

import filetide


def start(folder: Path) -> SparkSession:
    os.environ.update(
        PYSPARK_PYTHON=sys.executable,
        SPARK_HOME=pyspark.__path__[0],
        SPARK_LOCAL_HOSTNAME="127.0.0.1",
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_SCALA_VERSION="2.13",
        # Short runs are over before the optimising compiler pays.
        JAVA_TOOL_OPTIONS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    )
    settings = {
        "spark.master": "local-cluster[2,1,1024]",
        "spark.default.parallelism": 2,
        "spark.driver.host": "127.0.0.1",
        "spark.local.dir": str(folder),
        "spark.master.rest.enabled": False,
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.task.maxFailures": 1,
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    spark = SparkSession.builder.config(map=settings).getOrCreate()
    filetide.spark.register(spark)
    return spark
