package org.apache.spark.sql.filetide

import java.io.IOException
import java.net.{HttpURLConnection, URI}
import java.nio.charset.StandardCharsets.UTF_8
import java.nio.file.{Files, Paths}
import javax.net.ssl.SSLHandshakeException

import scala.annotation.tailrec
import scala.concurrent.duration._
import scala.util.Try

import com.fasterxml.jackson.databind.JsonNode
import org.apache.commons.io.IOUtils
import org.slf4j.LoggerFactory

/** The service refused a call. `code` is one of its stable error codes. */
private[filetide] final class Refusal(val code: String, detail: String, hint: String)
    extends FiletideException(detail, hint)

/** HTTP calls to whichever of the service's addresses answers. Every call must be safe to repeat. */
private[filetide] final class Transport(servers: Seq[String], token: Option[String]) {
  import Transport._

  @volatile private var current = 0
  @volatile private var hasAnswered = false
  @volatile private var isClosing = false

  /** From now on a call tries each address once, so that a service that is away does not hold up a query's stop. */
  def stopRetrying(): Unit = isClosing = true

  def call(method: String, route: String, body: Option[JsonNode] = None): JsonNode = {
    val deadline = (if (hasAnswered) Patience else FirstContactPatience).fromNow

    @tailrec def attempt(failures: Int, pause: FiniteDuration): JsonNode =
      send(servers(current), method, route, body) match {
        case Right(answer) =>
          hasAnswered = true
          answer
        case Left(why) =>
          if (failures == 0) log.warn(s"filetide is unavailable, trying again: $why")
          current = (current + 1) % servers.size
          val triedAll = (failures + 1) % servers.size == 0
          if (triedAll && (isClosing || deadline.isOverdue())) {
            throw new FiletideException(
              s"cannot reach filetide at ${servers.mkString(", ")}: $why",
              "start it with `filetide serve`, or set filetide.server"
            )
          }
          if (triedAll) Thread.sleep(pause.toMillis)
          attempt(failures + 1, if (triedAll) (pause * 2).min(LongestPause) else pause)
      }

    attempt(0, FirstPause)
  }

  /** The answer, or why this address cannot give one now. */
  private def send(server: String, method: String, route: String, body: Option[JsonNode]): Either[String, JsonNode] =
    try {
      val (status, text) = exchange(server, method, route, body)
      if (PassingStatuses(status)) Left(s"$server answered $status with ${text.take(200)}")
      else Right(decode(server, status, text))
    } catch {
      case error: SSLHandshakeException if !hasAnswered =>
        throw new FiletideException(s"cannot trust $server: $error", "add its certificate to Java's trust store", error)
      case error: IOException => Left(s"$server: $error")
    }

  private def exchange(server: String, method: String, route: String, body: Option[JsonNode]): (Int, String) = {
    val url = URI.create(server + route).toURL
    val connection = url.openConnection().asInstanceOf[HttpURLConnection]
    connection.setRequestMethod(method)
    connection.setInstanceFollowRedirects(false)
    connection.setConnectTimeout(ConnectTimeout.toMillis.toInt)
    connection.setReadTimeout(AnswerTimeout.toMillis.toInt)
    connection.setRequestProperty("Accept", "application/json")
    for (secret <- token.orElse(localToken(url.getHost))) {
      connection.setRequestProperty("Authorization", s"Bearer $secret")
    }
    for (json <- body) {
      connection.setRequestProperty("Content-Type", "application/json")
      connection.setDoOutput(true)
      connection.getOutputStream.write(json.toString.getBytes(UTF_8))
    }
    val status = connection.getResponseCode
    val stream = if (status < 400) connection.getInputStream else connection.getErrorStream
    val bytes =
      try if (stream == null) Array.emptyByteArray else IOUtils.toByteArray(stream)
      finally if (stream != null) stream.close()
    if (bytes.length < connection.getContentLengthLong) throw new IOException("the answer was cut short")
    (status, new String(bytes, UTF_8))
  }
}

private[filetide] object Transport {
  val DefaultServer = "http://127.0.0.1:7480"

  private val log = LoggerFactory.getLogger(classOf[Transport])

  private val Patience = 5.minutes
  // A server that has never answered is more likely a wrong address than a restart.
  private val FirstContactPatience = 15.seconds
  private val FirstPause = 50.millis
  private val LongestPause = 2.seconds
  private val ConnectTimeout = 10.seconds
  private val AnswerTimeout = 60.seconds
  private val PassingStatuses = Set(502, 503, 504)
  private val Loopback = """localhost|\[::1\]|127(\.\d{1,3}){3}"""

  private def decode(server: String, status: Int, text: String): JsonNode =
    Try(Json.parse(text)).toOption match {
      case Some(answer) if status < 300 && (answer.isObject || text.isEmpty) => answer
      case Some(problem) if problem.has("code") =>
        val hint = problem.path("hint").asText("see the service's log")
        throw new Refusal(problem.get("code").asText, problem.path("detail").asText, hint)
      case _ =>
        throw new FiletideException(
          s"$server answered $status with ${text.take(200)}",
          "check that this is the address of filetide, and any proxy in between"
        )
    }

  /** The token that `filetide serve` made for this user. It is never sent to another machine. */
  private def localToken(host: String): Option[String] = {
    val home = sys.env.getOrElse("HOME", sys.props("user.home"))
    val state = sys.env.get("XDG_STATE_HOME").filter(_.nonEmpty).getOrElse(s"$home/.local/state")
    val file = Paths.get(state, "filetide", "token")
    if (host.matches(Loopback) && Files.exists(file)) Some(new String(Files.readAllBytes(file), UTF_8).trim) else None
  }
}
