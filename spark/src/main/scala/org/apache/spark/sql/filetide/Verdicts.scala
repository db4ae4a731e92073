package org.apache.spark.sql.filetide

import scala.collection.mutable

import org.apache.spark.sql.filetide.SourceOptions.{Append, Fail, Park, Replace}
import org.apache.spark.sql.types.StructType
import org.slf4j.LoggerFactory

/** Which files of a micro-batch give no rows.
  *
  * A file that any attempt has reported stays out of all later ones, since the sink may have kept that attempt's rows.
  */
private[filetide] final class Verdicts(reading: Reading, schema: StructType, entries: Seq[Entry], journal: Journal) {
  import reading.options

  private val log = LoggerFactory.getLogger(classOf[Verdicts])

  private lazy val earlierNotes = entries.flatMap(entry => journal.notes(entry.number))
  private lazy val reported = mutable.Set.empty[String] ++= earlierNotes.flatten.map(_.url)
  private val handedOut = mutable.Set.empty[String]

  private val onReplace =
    options.onReplace.getOrElse(if (schema.fieldNames.contains(FileColumns.Replaces.name)) Append else Park)

  def wasAttempted: Boolean = earlierNotes.nonEmpty

  def isReported(file: Delivery): Boolean = reported(file.url)

  /** Reports the files that are not to be opened at all, and returns the others. */
  def admitted(): Seq[Delivery] = {
    val open = entries.flatMap(_.files).filterNot(isReported)
    write(open.flatMap(file => refusal(file).map(Report(file.url, Report.Failed, _))), marksAttempt = false)
    open.filterNot(isReported)
  }

  /** Puts what reading the files showed into the checkpoint, unless the options make it stop the query. */
  def record(reports: Seq[Report], marksAttempt: Boolean): Unit = {
    val fresh = reports.filterNot(report => reported(report.url)).groupBy(_.url).values.map(mostTelling).toVector
    for (bad <- fresh.find(_.outcome == Report.Failed) if options.stopsOnBadFiles) {
      val hint = "mend or delete the file, or remove mode=FAILFAST and ignoreCorruptFiles=false to have it parked"
      throw new FiletideException(s"${bad.url}: ${bad.error}", hint)
    }
    write(fresh, marksAttempt)
    // A plan can scan its source twice, as in a union with itself, and find a fault only in the second scan's columns.
    for (late <- fresh.find(report => handedOut(report.url))) {
      throw new FiletideException(s"${late.url}: ${late.error}", "restart the query, which goes on without the file")
    }
  }

  def handOut(files: Seq[Delivery]): Unit = handedOut ++= files.map(_.url)

  /** One piece may fail to parse because the file changed, which only a later piece sees. */
  private def mostTelling(ofOneFile: Seq[Report]): Report =
    ofOneFile.find(_.outcome != Report.Failed).getOrElse(ofOneFile.head)

  private def refusal(file: Delivery): Option[String] =
    reading.obstacle(file).orElse(if (file.replaces) refusalOfReplacement(file) else None)

  private def refusalOfReplacement(file: Delivery): Option[String] = {
    val cause = "it replaces a file that was delivered before, so appending it would double its rows"
    onReplace match {
      case Fail =>
        throw new FiletideException(s"${file.url}: $cause", "set filetide.onReplace to park, replace or append")
      case Park => Some(s"$cause; set filetide.onReplace to replace or append, then retry it")
      case Replace if file.replaced.isEmpty => Some("the service did not say which delivery it replaces")
      case _ => None
    }
  }

  private def write(reports: Seq[Report], marksAttempt: Boolean): Unit = {
    for (entry <- entries) {
      val urls = entry.files.map(_.url).toSet
      val own = reports.filter(report => urls(report.url))
      if (own.nonEmpty || marksAttempt) journal.addNote(entry.number, own)
    }
    reported ++= reports.map(_.url)
    for (report <- reports)
      log.warn(s"${report.url} gives no rows, and is reported as ${report.outcome}: ${report.error}")
  }
}
