"""Exactly-once into tables, and files that replace others."""

import pytest
from pyspark.errors import PySparkException

from support.job import documented
from support.lake import json_lines


@pytest.mark.needs("tables")
@pytest.mark.parametrize(("format", "table"), [("delta", "once"), ("iceberg", "ice.lake.once")])
def test_a_batch_that_is_run_again_reaches_a_table_once(job, lake, format, table):
    def run():
        writer = job.frame().writeStream.format(format).trigger(availableNow=True)
        writer.toTable(table, checkpointLocation=str(job.checkpoint)).awaitTermination()

    job.schema = "id int"
    lake.land_ids(1, 2)
    lake.land({"bad.json": b'{"id": 9}\n{'})
    run()
    job.forget_last_commit()
    lake.land_ids(3)
    run()
    assert sorted(row.id for row in job.spark.table(table).collect()) == [1, 2, 3]


def test_a_file_that_replaces_another_is_parked_unless_the_query_chooses(job, lake):
    job.schema = "id int"
    job.options["cloudFiles.allowOverwrites"] = True
    lake.land_ids(1)
    job.run()
    lake.land({"1.json": json_lines({"id": 1}, {"id": 2})})
    job.run()
    assert job.ids() == [1]
    assert "would double its rows" in job.errors()["1.json"]

    lake.client.stream("sales").retry()
    job.options["filetide.onReplace"] = "fail"
    with pytest.raises(PySparkException, match="would double its rows"):
        job.run()
    del job.options["filetide.onReplace"]
    job.schema = "id int, _source_file string, _source_replaces boolean"
    job.run()
    replacing = [(row["id"], row["_source_file"]) for row in job.rows() if row.get("_source_replaces")]
    assert replacing == [(1, lake.url("1.json")), (2, lake.url("1.json"))]


def test_a_replacement_names_the_rows_that_the_sink_has_also_after_a_restore(job, lake):
    job.schema = "id int"
    job.options |= {"cloudFiles.allowOverwrites": True, "filetide.onReplace": "replace"}
    lake.stream()
    lake.back_up()
    lake.land({"a.json": json_lines({"id": 1})})
    job.run()
    lake.lose_disk()
    lake.restore()
    lake.start()
    lake.reconcile()
    job.run()
    lake.land({"a.json": json_lines({"id": 20})})
    job.run()
    first, second = job.rows()
    assert (first["_source_replaced"], second["_source_replaced"]) == (None, first["_source_delivery"])


@pytest.mark.needs("tables")
def test_the_documented_recipe_replaces_one_delivery_and_no_other(job, lake):
    recipe = {}
    exec(documented("spark.md", "python", "def replace_rows").replace("/tables/sales", job.out), recipe)

    def run():
        job.drain(job.frame().writeStream.foreachBatch(recipe["replace_rows"]))
        return sorted(row.id for row in job.spark.read.load(job.out, "delta").collect())

    job.schema = "id int"
    job.options |= {"cloudFiles.allowOverwrites": True, "filetide.onReplace": "replace"}
    lake.land({"a.json": json_lines({"id": 1})})
    run()
    # Another file under the same name, whose rows join the first one's.
    lake.bucket.delete("in/a.json")
    lake.wait_for(lambda: not lake.files(), "the delete")
    lake.land({"a.json": json_lines({"id": 2})})
    assert run() == [1, 2]

    lake.land({"a.json": json_lines({"id": 3}, {"id": 4})})
    assert run() == [1, 3, 4]
    job.forget_last_commit()
    assert run() == [1, 3, 4]
    lake.run("stream", "replay", "sales", "--from", "2000-01-01")
    assert run() == [1, 3, 4]
    assert lake.states() == {"a.json": "committed"}
