"""Scala, SQL, the options, and the migration from Auto Loader."""

import re
import subprocess
from pathlib import Path

import pyarrow.parquet as pq
import pyspark
import pytest
from pyspark.errors import PySparkException

import filetide
from harness.service import TOKEN
from support import cluster
from support.group import Group
from support.job import documented
from support.lake import json_lines


def test_a_scala_application_with_only_the_jar_is_killed_and_its_query_goes_on(job, lake, tmp_path):
    lake.land_ids(*range(5))
    application = tmp_path / "application.jar"
    compiler = [
        "java",
        "-XX:TieredStopAtLevel=1",
        "-cp",
        f"{cluster.HOME}/jars/*",
        "scala.tools.nsc.Main",
        "-usejavacp",
    ]
    subprocess.run([*compiler, "-d", application, Path(__file__).with_name("DyingDriver.scala")], check=True)
    command = [
        *(cluster.HOME / "bin/spark-submit", "--master", "local[1]", "--class", "DyingDriver"),
        *("--jars", filetide.spark.jar(pyspark.__version__)),
        *("--conf", "spark.ui.enabled=false", "--conf", "spark.driver.host=127.0.0.1"),
        *(application, lake.path, tmp_path),
    ]
    with Group("driver", command, tmp_path, lake.worker_env | cluster.ENVIRONMENT) as driver:
        driver.wait_for_output("stuck")
    done, interrupted = (pq.read_table(f"{job.out}/batch={id}")["id"].to_pylist() for id in (0, 1))

    job.schema = "id int"
    job.run()
    assert sorted(row["id"] for row in job.batches[1]) == sorted(interrupted)
    assert sorted(done + job.ids()) == list(range(5))
    assert set(lake.states().values()) == {"committed"}


def test_a_table_made_in_sql_is_queried_in_sql(job, lake):
    lake.land({"a.csv": b"1,pier\n2,buoy\n3,pier\n"})
    spark = job.spark
    create = documented("spark.md", "sql", "USING filetide").replace("s3://lake/raw/sales/", lake.path)
    spark.sql(create.replace("OPTIONS (", f"OPTIONS (filetide.server '{lake.server}', filetide.token '{TOKEN}', "))
    try:
        spark.readStream.table("arrivals").createOrReplaceTempView("new_sales")
        job.run(spark.sql("SELECT id FROM new_sales WHERE shop = 'pier'"))
        with pytest.raises(Exception, match="can be read only as a stream"):
            spark.table("arrivals").collect()
    finally:
        spark.sql("DROP TABLE arrivals")
    assert job.ids() == [1, 3]
    assert lake.bucket.contents().keys() == {"in/a.csv"}


def test_the_documented_migration_keeps_the_table_and_loads_only_new_files(job, lake, tmp_path):
    def here(text: str) -> str:
        text = text.replace("s3://lake/raw/sales/", lake.path).replace("s3://lake/schemas", f"{tmp_path}/schemas")
        return text.replace('"/checkpoints', f'"{tmp_path}/checkpoints')

    # What the old job leaves: a table, and the list of its files, which Spark percent-encodes.
    spark = job.spark
    table_format = "delta" if cluster.FEATURES["tables"] else "parquet"
    spark.sql(f"CREATE TABLE sales (id string, _rescued_data string) USING {table_format}")
    spark.sql("INSERT INTO sales VALUES ('1', NULL)")
    lake.land({"old one.json": json_lines({"id": 1}), "new.json": json_lines({"id": 2})})
    (tmp_path / "loaded.csv").write_text(f"path\n{lake.url('old%20one.json')}\n")

    _, *arguments = here(documented("databricks.md", "sh", "stream import")).split()
    lake.run(*(str(tmp_path / word) if word == "loaded.csv" else word for word in arguments))
    changes = here(documented("databricks.md", "diff", "readStream")).splitlines()
    program = "\n".join(line[1:] for line in changes if not line.startswith("-"))
    # The driver's JVM started before this service, so its environment cannot name it.
    program = program.replace(".load(", ".options(**service).load(")
    service = {"filetide.server": lake.server, "filetide.token": TOKEN}
    try:
        spark.conf.set("spark.sql.sources.default", table_format)
        exec(program, {"spark": spark, "filetide": filetide, "service": service})
        (query,) = spark.streams.active
        job.wait_until_committed(query, "new.json")
        query.stop()
        spark.catalog.refreshTable("sales")
        ids = sorted(row.id for row in spark.table("sales").collect())
    finally:
        spark.conf.unset("spark.sql.sources.default")
        spark.sql("DROP TABLE sales")
    # Spark's file sink shows only the files that it wrote itself.
    assert ids == (["1", "2"] if table_format == "delta" else ["2"])
    assert lake.states() == {"old one.json": "committed", "new.json": "committed"}


def test_files_are_cleaned_up_and_described(job, lake):
    lake.land_ids(1)
    job.options |= {
        "cloudFiles.cleanSource": "MOVE",
        "cloudFiles.cleanSource.moveDestination": lake.bucket.url("done/"),
        "cloudFiles.cleanSource.retentionDuration": "0 seconds",
        "filetide.metadataColumn": True,
        "filetide.sourceColumns": True,
    }
    (file,) = lake.client.files(lake.path)
    job.run()
    (row,) = job.rows()
    assert (row["_metadata"]["file_name"], row["_metadata"]["file_size"]) == ("1.json", 10)
    assert (row["_source_file"], row["_source_version"], row["_source_replaces"]) == (file.url, file.version, False)
    lake.client.stream("sales").cleanup()
    assert lake.bucket.contents().keys() == {"done/1.json"}


def test_discovery_options_go_to_the_stream(job, lake):
    job.schema = "id int"
    job.options |= {
        "cloudFiles.includeExistingFiles": "false",
        "CLOUDFILES.ALLOWOVERWRITES": "True",
        "cloudFiles.maxFilesPerTrigger": "10",
        "cloudFiles.maxBytesPerTrigger": "2g",
        "cloudFiles.cleanSource": "DELETE",
        "cloudFiles.cleanSource.retentionDuration": "interval 14 days",
        "cloudFiles.backfillInterval": "1 day",
        "cloudFiles.useManagedFileEvents": "true",
        "pathGlobFilter": "*.csv",
        "timeZone": "Europe/Paris",
        "modifiedAfter": "2026-03-14T01:00:00",
        "modifiedBefore": "2026-03-15 00:00:00.000000 UTC+0",
    }
    job.run()
    expected = {
        "include_existing_files": False,
        "allow_overwrites": True,
        "max_files_per_batch": 10,
        "max_bytes_per_batch": 2 << 30,
        "clean_source": {"mode": "delete", "retention": "14 days"},
        "glob": "*.csv",
        "modified_after": "2026-03-14T00:00:00Z",
        "modified_before": "2026-03-15T00:00:00Z",
    }
    found = lake.client.stream("sales").settings
    wanted = lake.stream("expected", **expected).settings
    assert {name: found[name] for name in expected} == {name: wanted[name] for name in expected}


def test_an_option_that_cannot_be_honoured_is_an_error(job, lake):
    cases = [
        ({"cloudFiles.format": None}, "cloudFiles.format is required"),
        ({"cloudFiles.format": "excel"}, "supports json, csv"),
        ({"cloudFiles.useNotifications": "true"}, "cannot honour the option cloudFiles.useNotifications"),
        ({"cloudFiles.maxFilePerTrigger": "1"}, "did you mean cloudFiles.maxFilesPerTrigger"),
        ({"includeExistingFiles": "false"}, "did you mean cloudFiles.includeExistingFiles"),
        ({"cloudFiles.maxFilesPerTrigger": "0"}, "1 or more"),
        ({"cloudFiles.maxBytesPerTrigger": "lots"}, "a size such as"),
        ({"header": "yes"}, "true or false"),
        ({"pathGlobFilter": "a", "fileNamePattern": "b"}, "contradict"),
        ({"latestFirst": "true"}, "cannot honour the option latestFirst"),
        ({"modifiedAfter": "soon"}, "a time such as"),
        ({"cloudFiles.schemaHints": "id number"}, "cannot read 'id number'"),
        ({"filetide.readContent": "false"}, "needs cloudFiles.format=binaryFile"),
        ({"filetide.storage.AWS_PROFILE": "etl"}, "give Hadoop's own fs.* setting"),
        ({"filetide.server": "localhost:1"}, "must be URLs"),
        ({"filetide.token": "wrong"}, "token"),
        ({"cloudFiles.schemaLocation": None}, "give a .schema()"),
        ({"cloudFiles.schemaLocation": lake.url("_schema")}, "under the source path"),
    ]
    lake.land_ids(1)
    usual = job.options
    for options, message in cases:
        job.options = {name: value for name, value in (usual | options).items() if value is not None}
        with pytest.raises(Exception, match=re.escape(message)):
            job.frame()


def test_a_schema_cannot_be_inferred_from_files_without_rows(job, lake):
    lake.land({"empty.json": b""})
    with pytest.raises(Exception, match="has any rows yet"):
        job.frame()
    job.schema = "id int"
    job.options["cloudFiles.schemaEvolutionMode"] = "addNewColumns"
    with pytest.raises(PySparkException, match=r"cannot change a given \.schema"):
        job.frame()
