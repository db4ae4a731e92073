package org.apache.spark.sql.filetide

import java.io.InterruptedIOException

import scala.util.control.NonFatal

import org.apache.commons.lang3.exception.ExceptionUtils
import org.apache.hadoop.conf.Configuration
import org.apache.spark.TaskKilledException

/** A reader failed on a file. Whether the file is at fault is not known yet. */
private[filetide] final class ReadFailure(url: String, cause: Throwable)
    extends FiletideException(s"cannot read $url: $cause", "restart the query, which checks the file first", cause)

/** A record that neither fits the schema nor has a column to be kept in. */
private[filetide] final class Misfit(message: String) extends RuntimeException(message)

/** Tells a file's faults, which are reported to the service, from those of the store or the network, which are thrown. */
private[filetide] object Inspection {
  private val LongestError = 900

  /** The packages of the exceptions that say nothing about a file's content. */
  private val InfrastructurePackages = Seq(
    "java.net.",
    "javax.net.",
    "java.nio.file.",
    "com.amazonaws.",
    "software.amazon.",
    "com.google.cloud.",
    "com.microsoft.azure.",
    "org.apache.hadoop.fs.s3a.",
    "org.apache.hadoop.fs.azure"
  )

  /** Marks what `step` throws as the reader's failure, as opposed to a failure of what consumes its rows. */
  def reading[T](file: Delivery)(step: => T): T =
    try step
    catch { case NonFatal(error) => throw new ReadFailure(file.url, error) }

  def ofWhole[T](file: Delivery, conf: Configuration)(read: => T): Either[Report, T] =
    ofRange(file, 0, file.size, conf)(read)

  /** The result of `read`, or why the file gives no rows.
    *
    * A file is bad only if reading it fails twice, while it is unchanged and its bytes can be had.
    */
  def ofRange[T](file: Delivery, start: Long, length: Long, conf: Configuration)(read: => T): Either[Report, T] = {
    def attempt(isFirst: Boolean): Either[Report, T] =
      try Right(read)
      catch {
        case failure: ReadFailure =>
          Store.requireVersion(file, conf)
          val causes = ExceptionUtils.getThrowables(failure)
          if (causes.exists(isArchived))
            Left(Report(file.url, Report.Failed, "the file is archived; restore it, then retry it"))
          else if (causes.exists(isInfrastructure)) throw failure.getCause
          else if (!isFirst) Left(Report(file.url, Report.Failed, describe(failure.getCause)))
          else {
            Store.requireReachable(file, start, length, conf)
            attempt(isFirst = false)
          }
      }

    try attempt(isFirst = true)
    catch { case changed: FileChanged => Left(changed.report) }
  }

  private def isArchived(error: Throwable): Boolean =
    isInfrastructure(error) && Seq("InvalidObjectState", "BlobArchived").exists(error.toString.contains)

  private def isInfrastructure(error: Throwable): Boolean = error match {
    case _: InterruptedIOException | _: InterruptedException | _: TaskKilledException => true
    case _: VirtualMachineError | _: LinkageError => true
    case _ => InfrastructurePackages.exists(error.getClass.getName.startsWith)
  }

  /** The innermost cause says what is wrong, and the outermost often where. */
  private def describe(error: Throwable): String = {
    val chain = ExceptionUtils.getThrowables(error)
    val messages = Seq(chain.last, chain.head).distinct.map {
      case misfit: Misfit => misfit.getMessage
      case other => ExceptionUtils.getMessage(other)
    }
    messages.map(_.take(LongestError / messages.size)).mkString("; ")
  }
}
