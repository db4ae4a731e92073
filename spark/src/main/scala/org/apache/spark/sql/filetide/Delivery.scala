package org.apache.spark.sql.filetide

import java.nio.charset.StandardCharsets.UTF_8
import java.security.MessageDigest
import java.time.Instant

import com.fasterxml.jackson.databind.JsonNode

/** Names one delivery. A URL does not: one name can hold many files in turn, even with equal versions. */
private[filetide] final case class Identity(url: String, version: String, discoveredAt: Instant) {
  def digest: String = Digest.of(Json.obj("url" -> url, "version" -> version, "at" -> discoveredAt.toString).toString)

  def toJson: JsonNode = Json.obj("url" -> url, "version" -> version, "discovered_at" -> discoveredAt.toString)
}

private[filetide] object Identity {
  def fromJson(json: JsonNode): Identity =
    Identity(json.get("url").asText, json.get("version").asText, Instant.parse(json.get("discovered_at").asText))
}

/** One version of one file, as a batch names it. `url` is not percent-encoded. */
private[filetide] final case class Delivery(
    url: String,
    key: String,
    size: Long,
    version: String,
    modifiedAt: Instant,
    discoveredAt: Instant,
    replaces: Boolean,
    replaced: Option[Identity]
) {
  def identity: Identity = Identity(url, version, discoveredAt)

  def toJson: JsonNode = Json.obj(
    "url" -> url,
    "key" -> key,
    "size" -> size,
    "version" -> version,
    "modified_at" -> modifiedAt.toString,
    "discovered_at" -> discoveredAt.toString,
    "replaces" -> replaces,
    "replaced" -> replaced.map(_.toJson)
  )
}

private[filetide] object Delivery {
  def fromJson(json: JsonNode): Delivery = Delivery(
    url = json.get("url").asText,
    key = json.get("key").asText,
    size = json.get("size").asLong,
    version = json.get("version").asText,
    modifiedAt = Instant.parse(json.get("modified_at").asText),
    discoveredAt = Instant.parse(json.get("discovered_at").asText),
    replaces = json.path("replaces").asBoolean(false),
    replaced = Json.optional(json, "replaced").map(Identity.fromJson)
  )
}

/** Why a file gave no rows. `outcome` is the field of the service's `commit` that names it. */
private[filetide] final case class Report(url: String, outcome: String, error: String) {
  def toJson: JsonNode = Json.obj("url" -> url, "outcome" -> outcome, "error" -> error)
}

private[filetide] object Report {
  val Failed = "failed"
  val Missing = "missing"
  val Superseded = "superseded"

  def fromJson(json: JsonNode): Report =
    Report(json.get("url").asText, json.get("outcome").asText, json.get("error").asText)
}

private[filetide] object Digest {

  /** The first half of the text's SHA-256, in hexadecimal. */
  def of(text: String): String =
    MessageDigest.getInstance("SHA-256").digest(text.getBytes(UTF_8)).take(16).map("%02x".format(_)).mkString
}
