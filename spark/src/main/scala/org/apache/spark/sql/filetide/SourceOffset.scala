package org.apache.spark.sql.filetide

import org.apache.spark.sql.connector.read.streaming.{Offset => AnyOffset}
import org.apache.spark.sql.execution.streaming.Offset

/** Everything up to an entry of the journal.
  *
  * The offsets of filetide 0.1 name only a batch. Their entry has that batch's number, and is written on first use.
  */
private[filetide] final case class SourceOffset(streamId: String, batch: BatchName, entry: Long) extends Offset {
  override val json: String =
    Json.obj("stream" -> streamId, "batch" -> batch.id, "history" -> batch.history, "entry" -> entry).toString
}

private[filetide] object SourceOffset {
  def after(entry: Entry): SourceOffset = SourceOffset(entry.origin.id, entry.batch, entry.number)

  def parse(offset: AnyOffset): SourceOffset = {
    val json = Json.parse(offset.json)
    if (!json.has("stream") || !json.has("batch") || !json.has("history")) {
      throw new FiletideException(
        s"the checkpoint was written by another source: its offset is ${offset.json.take(200)}",
        "give the query a new checkpoint; docs/databricks.md says how to keep the files that it has loaded"
      )
    }
    val batch = BatchName(json.get("batch").asLong, json.get("history").asText)
    SourceOffset(json.get("stream").asText, batch, json.path("entry").asLong(batch.id))
  }
}
