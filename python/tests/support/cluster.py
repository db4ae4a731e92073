"""Spark with two executors, each in a JVM of its own, on loopback."""

import os
import sys
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession

import filetide
from harness.s3 import ACCESS_KEY, REGION, SECRET_KEY

HOME = Path(pyspark.__path__[0])
VERSION = tuple(map(int, pyspark.__version__.split(".")[:2]))
SCALA = "2.12" if VERSION < (4, 0) else "2.13"

# .ci/spark installs Delta and Iceberg for these versions. Their releases lag behind the newest Spark.
FEATURES = {"xml": VERSION >= (4, 0), "tables": VERSION <= (4, 0)}

ENVIRONMENT = {
    "PYSPARK_PYTHON": sys.executable,
    "SPARK_HOME": str(HOME),
    "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
    "SPARK_LOCAL_IP": "127.0.0.1",
    "SPARK_SCALA_VERSION": SCALA,
    # Short runs are over before the optimising compiler pays.
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=256m",
}


def s3a_settings(endpoint: str) -> dict[str, str]:
    """With one provider of credentials named, S3A looks for no others."""
    return {
        "fs.s3a.endpoint": endpoint,
        "fs.s3a.endpoint.region": REGION,
        "fs.s3a.path.style.access": "true",
        "fs.s3a.aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "fs.s3a.access.key": ACCESS_KEY,
        "fs.s3a.secret.key": SECRET_KEY,
    }


def start(folder: Path, s3_endpoint: str) -> SparkSession:
    os.environ.update(ENVIRONMENT)
    settings = {
        "spark.master": "local-cluster[2,1,1024]",
        "spark.default.parallelism": 2,
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "2g",
        "spark.local.dir": str(folder),
        "spark.locality.wait": 0,
        "spark.master.rest.enabled": False,
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.task.maxFailures": 1,
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        **{f"spark.hadoop.{name}": value for name, value in s3a_settings(s3_endpoint).items()},
    }
    if FEATURES["tables"]:
        settings |= {
            "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
            "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
            "spark.databricks.delta.snapshotPartitions": 1,
            "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
            "spark.sql.catalog.ice.type": "hadoop",
            "spark.sql.catalog.ice.cache-enabled": False,
            "spark.sql.catalog.ice.warehouse": str(folder / "iceberg"),
        }
    spark = SparkSession.builder.config(map=settings).getOrCreate()
    filetide.spark.register(spark)
    return spark
