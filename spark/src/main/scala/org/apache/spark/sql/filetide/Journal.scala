package org.apache.spark.sql.filetide

import java.time.{Duration, Instant}

import scala.collection.mutable

import com.fasterxml.jackson.databind.JsonNode

/** The stream that a checkpoint reads.
  *
  * `isRebuildable` says that the journal alone knows which of its files are done: none was imported or passed over as
  * existing. Only then can a new stream take its place.
  */
private[filetide] final case class Origin(name: String, id: String, folder: String, isRebuildable: Boolean)

/** One batch of the service as this query reads it.
  *
  * Entries are numbered without gaps, and go on counting when a restore makes the service use batch ids again. `files`
  * leaves out what the query had before such a restore. The journal has no entry before `oldest`.
  */
private[filetide] final case class Entry(
    number: Long,
    origin: Origin,
    batch: BatchName,
    files: Seq[Delivery],
    writtenAt: Instant,
    oldest: Long
)

/** What the source keeps in its folder of the checkpoint. Only the driver writes here.
  *
  * An entry is on disk before Spark learns of its offset, and a report before any row of its batch reaches the sink.
  */
private[filetide] final class Journal(files: SmallFiles, kept: Duration) {
  import Journal._

  private val recent = mutable.Map.empty[Long, Entry]
  private var needed = 0L
  private var nothingExpiresBefore = Instant.MIN

  def entry(number: Long): Option[Entry] = recent.get(number).orElse {
    files.read(s"batches/$number").map(text => parseEntry(number, Json.parse(text)))
  }

  /** Lets the entries before this one go once they are old. Spark may still ask for it and for all that follow. */
  def releaseBefore(number: Long): Unit = needed = number

  /** Replaces any entry of that number, which a driver wrote and then died before Spark knew of it. */
  def append(
      number: Long,
      origin: Origin,
      batch: BatchName,
      deliveries: Seq[Delivery],
      reports: Seq[Report] = Nil
  ): Entry = {
    val oldest = entry(number - 1).fold(number)(previous => forgetExpired(previous.oldest))
    val added = Entry(number, origin, batch, deliveries, Instant.now(), oldest)
    remove(number)
    if (reports.nonEmpty) addNote(number, reports)
    files.create(s"batches/$number", entryJson(added).toString)
    recent -= number - 2
    recent(number) = added
    added
  }

  /** Each note is the reports of one attempt at the entry. An empty one only says that there was an attempt. */
  def notes(number: Long): Seq[Seq[Report]] =
    Iterator
      .from(1)
      .map(index => files.read(s"batches/$number.$index"))
      .takeWhile(_.isDefined)
      .map(text => Json.items(Json.parse(text.get).get("reports")).map(Report.fromJson))
      .toVector

  def reports(number: Long): Seq[Report] = notes(number).flatten

  def addNote(number: Long, reports: Seq[Report]): Unit =
    files.create(s"batches/$number.${notes(number).size + 1}", Json.obj("reports" -> reports.map(_.toJson)).toString)

  /** The deliveries that reached the sink, and that a restore made the service forget. */
  def forgotten: Seq[Delivery] =
    files.readAll("restores").flatMap(text => Json.items(Json.parse(text).get("files"))).map(Delivery.fromJson)

  def addForgotten(deliveries: Seq[Delivery]): Unit = {
    val content = Json.obj("files" -> deliveries.map(_.toJson)).toString
    val name = s"restores/${Digest.of(content)}"
    if (files.read(name).isEmpty) files.create(name, content)
  }

  /** Removes a few entries that are past their time, and returns the oldest that is left. */
  private def forgetExpired(oldest: Long): Long = {
    val limit = math.min(oldest + RemovedAtOnce, needed)
    var left = oldest
    while (left < limit && isExpired(left)) {
      remove(left)
      left += 1
    }
    left
  }

  private def isExpired(oldest: Long): Boolean = {
    if (!Instant.now().isBefore(nothingExpiresBefore)) {
      nothingExpiresBefore = entry(oldest).fold(Instant.MIN)(_.writtenAt.plus(kept))
    }
    !Instant.now().isBefore(nothingExpiresBefore)
  }

  /** Notes go last to first, so that a crash leaves no gap in their numbers. */
  private def remove(number: Long): Unit = {
    for (index <- notes(number).size to 1 by -1) files.delete(s"batches/$number.$index")
    files.delete(s"batches/$number")
    recent -= number
  }
}

private[filetide] object Journal {
  // More than one, so that the journal shrinks after a pause.
  private val RemovedAtOnce = 2

  private def entryJson(entry: Entry): JsonNode = Json.obj(
    "stream" -> Json.obj(
      "name" -> entry.origin.name,
      "id" -> entry.origin.id,
      "folder" -> entry.origin.folder,
      "rebuildable" -> entry.origin.isRebuildable
    ),
    "batch" -> entry.batch.id,
    "history" -> entry.batch.history,
    "written_at" -> entry.writtenAt.toString,
    "oldest" -> entry.oldest,
    "files" -> entry.files.map(_.toJson)
  )

  private def parseEntry(number: Long, json: JsonNode): Entry = {
    val stream = json.get("stream")
    Entry(
      number = number,
      origin = Origin(
        name = stream.get("name").asText,
        id = stream.get("id").asText,
        folder = stream.get("folder").asText,
        isRebuildable = stream.get("rebuildable").asBoolean
      ),
      batch = BatchName(json.get("batch").asLong, json.get("history").asText),
      files = Json.items(json.get("files")).map(Delivery.fromJson),
      writtenAt = Instant.parse(json.get("written_at").asText),
      oldest = json.get("oldest").asLong
    )
  }
}
