package org.apache.spark.sql.filetide

import java.io.FileNotFoundException
import java.nio.file.attribute.FileTime
import java.nio.file.{Files, Paths}
import java.util.concurrent.TimeUnit.NANOSECONDS

import org.apache.commons.io.IOUtils
import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.{EtagSource, FileStatus, Path, RawLocalFileSystem}
import org.apache.spark.sql.filetide.GivenOptions.{lower, refuse}

/** The store does not hold the version that the batch names. */
private[filetide] final class FileChanged(val report: Report)
    extends FiletideException(s"${report.url}: ${report.error}", "restart the query, which reports it and goes on")

/** The service's URLs as Hadoop's paths, and its versions against what Hadoop sees. */
private[filetide] object Store {

  /** Stores and their notices round a file's time differently. */
  val TimeSlackMillis = 1000L

  private val Url = """(?s)([A-Za-z][A-Za-z0-9+.-]*):(?://([^/]*))?(/.*)?""".r

  /** Hadoop's usual local file system cannot open a name with a colon, and trusts stale `.crc` files.
    *
    * The clouds' file systems insist on the usual one, so a path that may lead to a cloud does without.
    */
  def settingsFor(path: String): Map[String, String] = {
    val isLocal = lower(path).startsWith("file:") || (path.startsWith("/") && !path.startsWith("/Volumes/"))
    if (!isLocal) Map.empty
    else Map("fs.file.impl" -> classOf[RawLocalFileSystem].getName, "fs.file.impl.disable.cache" -> "true")
  }

  /** What the option `filetide.storage.NAME` means to Hadoop. */
  def hadoopSettings(name: String, value: String): Seq[(String, String)] = name.stripPrefix("AWS_") match {
    case "ENDPOINT_URL" | "ENDPOINT_URL_S3" | "ENDPOINT" =>
      Seq("fs.s3a.endpoint" -> value, "fs.s3a.path.style.access" -> "true")
    case "REGION" | "DEFAULT_REGION" => Seq("fs.s3a.endpoint.region" -> value)
    case "ACCESS_KEY_ID" => Seq("fs.s3a.access.key" -> value)
    case "SECRET_ACCESS_KEY" => Seq("fs.s3a.secret.key" -> value)
    case "SESSION_TOKEN" => Seq("fs.s3a.session.token" -> value)
    case "AZURE_STORAGE_ACCOUNT_KEY" | "ACCOUNT_KEY" => Seq("fs.azure.account.key" -> value)
    case _ =>
      refuse(s"filetide cannot honour the option filetide.storage.$name: give Hadoop's own fs.* setting instead")
  }

  /** Takes the URL apart by hand, since `?`, `#` and `%` are ordinary characters in a key. */
  def path(url: String, conf: Configuration): Path = url match {
    case Url(scheme, authority, key) =>
      val below = Option(key).getOrElse("/")
      lower(scheme) match {
        case "file" => new Path("file", "", below)
        case "s3" if conf.get("fs.s3.impl") == null => new Path("s3a", authority, below)
        case "https" =>
          val (container, rest) = below.drop(1).span(_ != '/')
          new Path("abfss", s"$container@${authority.replace(".blob.", ".dfs.")}", if (rest.isEmpty) "/" else rest)
        case other => new Path(other, authority, below)
      }
    case _ => new Path("file", "", url)
  }

  /** Hadoop would read `a//b` and `a/../b` from another key. */
  def canName(file: Delivery): Boolean = !file.key.split("/", -1).exists(Set("", ".", ".."))

  def status(file: Delivery, conf: Configuration): FileStatus =
    new FileStatus(file.size, false, 1, 0, file.modifiedAt.toEpochMilli, path(file.url, conf))

  /** Throws `FileChanged` unless the store holds the file's version. Two equal answers mean no write in between. */
  def requireVersion(file: Delivery, conf: Configuration): String = {
    val location = path(file.url, conf)
    if (location.toUri.getScheme == "file") requireLocalVersion(file, location.toUri.getPath)
    else requireRemoteVersion(file, location, conf)
  }

  /** Throws `FileChanged` if the file was written since `requireVersion` gave `stamp`. */
  def requireUnchanged(file: Delivery, stamp: String, conf: Configuration): Unit =
    if (requireVersion(file, conf) != stamp) throw rewritten(file)

  /** Reads a range of bytes and drops them. If this fails, the fault is not in the file's content. */
  def requireReachable(file: Delivery, start: Long, length: Long, conf: Configuration): Unit = {
    val location = path(file.url, conf)
    val stream = location.getFileSystem(conf).open(location)
    try {
      stream.seek(start)
      IOUtils.skipFully(stream, length)
    } finally stream.close()
  }

  private def requireLocalVersion(file: Delivery, name: String): String = {
    val local = Paths.get(name)
    val attributes =
      try Files.readAttributes(local, "unix:size,lastModifiedTime,ino,isRegularFile")
      catch {
        case denied: java.nio.file.AccessDeniedException => throw denied
        case _: java.nio.file.FileSystemException if !Files.isDirectory(local.getParent) || Files.notExists(local) =>
          throw goneFromDisk(file, name)
      }
    if (attributes.get("isRegularFile") != java.lang.Boolean.TRUE) throw gone(file)
    val modified = attributes.get("lastModifiedTime").asInstanceOf[FileTime].to(NANOSECONDS)
    val inode = java.lang.Long.toUnsignedString(attributes.get("ino").asInstanceOf[Long])
    val version = s"${attributes.get("size")}-$modified-$inode"
    if (version != file.version) throw rewritten(file)
    version
  }

  /** A node that lacks the whole folder must not report every file as gone. */
  private def goneFromDisk(file: Delivery, name: String): FiletideException = {
    val root = name.stripSuffix(file.key)
    if (Files.isDirectory(Paths.get(root))) gone(file)
    else {
      val hint = "mount it on every node, at the same path as on the service's machine"
      new FiletideException(s"the folder $root does not exist on this machine", hint)
    }
  }

  private def requireRemoteVersion(file: Delivery, location: Path, conf: Configuration): String = {
    val fileSystem = location.getFileSystem(conf)
    val found =
      try fileSystem.getFileStatus(location)
      catch { case _: FileNotFoundException => throw gone(file) }
    if (found.isDirectory) throw gone(file)
    val etag = found match {
      // Google's version is a generation, which its ETag does not show.
      case tagged: EtagSource if location.toUri.getScheme != "gs" => Option(tagged.getEtag).map(_.replace("\"", ""))
      case _ => None
    }
    val isNoNewer = found.getModificationTime <= file.modifiedAt.toEpochMilli + TimeSlackMillis
    val isSame = found.getLen == file.size && etag.fold(isNoNewer)(_ == file.version)
    if (!isSame) throw rewritten(file)
    etag.getOrElse(found.getModificationTime.toString)
  }

  private def gone(file: Delivery) = new FileChanged(Report(file.url, Report.Missing, "the file is gone"))

  private def rewritten(file: Delivery) = new FileChanged(Report(file.url, Report.Superseded, "the file was rewritten"))
}
