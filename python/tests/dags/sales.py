"""The Dags of test_airflow.py. Each task notes its files, and fails if it is told to."""

import os
from pathlib import Path

from airflow.sdk import Asset, AssetWatcher, dag, task

from filetide.airflow import FilesSensor, FilesTrigger, claim

INBOX = os.environ["INBOX"]
NOTES = Path(os.environ["NOTES"])


@task
def load(name, ticket=None):
    with claim(ticket, conn_id="filetide") as claimed:
        failure = NOTES / f"fail-{name}"
        if failure.exists():
            failure.unlink()
            raise RuntimeError("the warehouse is down")
        with (NOTES / name).open("a") as notes:
            notes.writelines(file.key + "\n" for file in claimed.files)


trigger = FilesTrigger("watched", INBOX + "watched/", {"glob": "*.json"}, "filetide", poll_seconds=0.5)


@dag(schedule=[Asset("sales", watchers=[AssetWatcher(name="filetide", trigger=trigger)])])
def watched():
    load("watched")


@dag(schedule="@once")
def sensed():
    load("sensed", FilesSensor(task_id="wait", stream="sensed", path=INBOX + "sensed/", conn_id="filetide").output)


watched()
sensed()
