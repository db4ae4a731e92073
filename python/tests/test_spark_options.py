"""Auto Loader's options, translated."""

from datetime import UTC, datetime

import pytest

from filetide.spark.options import parse

REQUIRED = {"path": "s3://lake/raw/", "filetide.stream": "sales", "cloudFiles.format": "csv"}


def parsed(options: dict):
    return parse({name: value for name, value in (REQUIRED | options).items() if value is not None}, "Europe/Paris", 2)


def test_discovery_options_go_to_the_stream():
    options = {
        "cloudFiles.includeExistingFiles": "false",
        "CLOUDFILES.ALLOWOVERWRITES": "True",
        "cloudFiles.maxFilesPerTrigger": "10",
        "cloudFiles.maxBytesPerTrigger": "2g",
        "cloudFiles.cleanSource": "MOVE",
        "cloudFiles.cleanSource.retentionDuration": "interval 14 days",
        "cloudFiles.cleanSource.moveDestination": "s3://lake/done/",
        "pathGlobFilter": "*.csv",
        "modifiedAfter": "2026-03-14T01:00:00",
        "modifiedBefore": "2026-03-15 00:00:00.000000 UTC+0",
    }
    assert parsed(options).stream_options == {
        "include_existing_files": False,
        "allow_overwrites": True,
        "max_files_per_batch": 10,
        "max_bytes_per_batch": 2 << 30,
        "clean_source": {"mode": "move", "retention": "14 days", "move_destination": "s3://lake/done/"},
        "glob": "*.csv",
        "modified_after": datetime(2026, 3, 14, tzinfo=UTC),
        "modified_before": datetime(2026, 3, 15, tzinfo=UTC),
        "max_in_flight": 1000,
    }


def test_reader_options_go_to_the_reader():
    read = parsed(
        {
            "header": "false",
            "sep": "\\t",
            "cloudFiles.inferColumnTypes": "true",
            "cloudFiles.schemaHints": "id int",
            "cloudFiles.partitionColumns": "day, city",
        }
    ).read
    assert (read.header, read.delimiter, read.infer_types) == (False, "\t", True)
    assert (read.schema_hints, read.partition_columns) == ("id int", ["day", "city"])


def test_options_that_are_not_needed_change_nothing():
    needless = {"cloudFiles.backfillInterval": "1 day", "cloudFiles.useManagedFileEvents": "true", "multiLine": "true"}
    assert parsed(needless) == parsed({})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filetide.stream": None}, "filetide.stream is required"),
        ({"cloudFiles.format": None}, "cloudFiles.format is required"),
        ({"cloudFiles.format": "avro"}, "supports json, csv"),
        ({"cloudFiles.useNotifications": "true"}, "cannot honour the option cloudfiles.usenotifications"),
        ({"cloudFiles.maxFilePerTrigger": "1"}, "did you mean cloudFiles.maxFilesPerTrigger"),
        ({"maxFilesPerTrigger": "1"}, "did you mean cloudFiles.maxFilesPerTrigger"),
        ({"cloudFiles.maxFilesPerTrigger": "0"}, "above 0"),
        ({"cloudFiles.maxBytesPerTrigger": "lots"}, "a size such as"),
        ({"header": "yes"}, "true or false"),
        ({"sep": "||"}, "sep must be one character"),
        ({"sep": ";", "delimiter": ","}, "contradict"),
        ({"mode": "DROPMALFORMED"}, "supports PERMISSIVE, FAILFAST"),
        ({"filetide.readContent": "false"}, "needs cloudFiles.format=binaryFile"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_an_error(options, message):
    with pytest.raises(ValueError, match=message):
        parsed(options)
