package org.apache.spark.sql.filetide

import java.net.URLEncoder

import scala.concurrent.duration.FiniteDuration

import com.fasterxml.jackson.databind.JsonNode

/** Names one batch and no other, even after a restore has used its id again. */
private[filetide] final case class BatchName(id: Long, history: String)

private[filetide] object BatchName {
  val BeforeFirst: BatchName = BatchName(0, "")
}

private[filetide] final case class Batch(
    name: BatchName,
    previous: BatchName,
    lease: String,
    isCommitted: Boolean,
    files: Seq[Delivery]
)

/** `isPending` says that work remains, such as a running listing. */
private[filetide] final case class Offer(batch: Option[Batch], isPending: Boolean)

/** `id` is new when the stream is made again. `folder` is its path as a URL, with a volume resolved. */
private[filetide] final case class StreamStatus(
    id: String,
    folder: String,
    head: Long,
    lastBatch: Long,
    inFlight: Set[Long],
    takesExistingFiles: Boolean,
    committedFiles: Long
)

/** The calls on one stream of the service. */
private[filetide] final class ServiceStream(transport: Transport, val name: String) {
  private val route = "/v1/streams/" + URLEncoder.encode(name, "UTF-8").replace("+", "%20")

  /** Creates the stream, or replaces its options. */
  def define(options: JsonNode): StreamStatus = {
    val json = transport.call("PUT", route, Some(options))
    StreamStatus(
      id = json.get("id").asText,
      folder = Json.optional(json, "url").getOrElse(json.get("path")).asText,
      head = json.get("head").asLong,
      lastBatch = json.get("last_batch").asLong,
      inFlight = Json.items(json.get("in_flight")).map(_.get("id").asLong).toSet,
      takesExistingFiles = json.path("include_existing_files").asBoolean(true),
      committedFiles = json.get("counts").get("committed").asLong
    )
  }

  def delete(): Unit = ifFound(transport.call("DELETE", route))

  /** None if the service has no such stream. */
  def next(wait: FiniteDuration, until: Option[Long]): Option[Offer] = {
    val request = Json.obj("wait" -> s"${wait.toMillis}ms", "until" -> until)
    ifFound(transport.call("POST", s"$route/next", Some(request))).map { answer =>
      Offer(Json.optional(answer, "batch").map(parseBatch), answer.get("pending").asBoolean)
    }
  }

  /** A batch again, under its current lease. */
  def batch(id: Long): Option[Batch] = ifFound(transport.call("GET", s"$route/batches/$id")).map(parseBatch)

  /** False if the service no longer has the batch under that lease. */
  def commit(batch: Batch, reports: Seq[Report]): Boolean = {
    def having(outcome: String) = reports.filter(_.outcome == outcome)
    val request = Json.obj(
      "batch" -> batch.name.id,
      "lease" -> batch.lease,
      "failed" -> having(Report.Failed).map(report => Json.obj("url" -> report.url, "error" -> report.error)),
      "missing" -> having(Report.Missing).map(_.url),
      "superseded" -> having(Report.Superseded).map(_.url)
    )
    try ifFound(transport.call("POST", s"$route/commit", Some(request))).isDefined
    catch { case refusal: Refusal if refusal.code == "lease_lost" => false }
  }

  private def ifFound(call: => JsonNode): Option[JsonNode] =
    try Some(call)
    catch { case refusal: Refusal if refusal.code == "not_found" => None }

  private def parseBatch(json: JsonNode): Batch = {
    val id = json.get("id").asLong
    Batch(
      name = BatchName(id, json.get("history").asText),
      previous = BatchName(id - 1, Json.optional(json, "previous_history").fold("")(_.asText)),
      lease = json.get("lease").asText,
      isCommitted = json.path("committed").asBoolean(false),
      files = Json.items(json.get("files")).map(Delivery.fromJson)
    )
  }
}
