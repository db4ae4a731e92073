package org.apache.spark.sql.filetide

import java.time.Duration

import scala.util.control.NonFatal

import org.apache.hadoop.fs.Path
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan
import org.apache.spark.sql.connector.read.streaming.{
  ReadAllAvailable,
  ReadLimit,
  SupportsTriggerAvailableNow,
  Offset => AnyOffset
}
import org.apache.spark.sql.execution.datasources.LogicalRelation
import org.apache.spark.sql.execution.streaming.{Offset, Source}
import org.apache.spark.sql.types.StructType
import org.apache.spark.sql.{DataFrame, SparkSession}
import org.apache.spark.util.Utils
import org.slf4j.LoggerFactory

/** What Spark calls while a query runs. `metadataPath` is the source's folder, `CHECKPOINT/sources/N`. */
private[filetide] final class FiletideSource(
    spark: SparkSession,
    options: SourceOptions,
    override val schema: StructType,
    metadataPath: Path
) extends Source
    with SupportsTriggerAvailableNow {
  import FiletideSource._

  private val sessionConf = spark.sessionState.newHadoopConf()
  private val checkpoint = new SmallFiles(metadataPath.getParent.getParent, sessionConf)
  private val journal =
    new Journal(new SmallFiles(metadataPath, sessionConf), Duration.ofDays(options.historyDays.toLong))
  private val stream = new ServiceStream(options.transport, options.stream.getOrElse(nameFromQuery))
  private val reading = new Reading(spark, options)
  private val position =
    new Position(stream, options, journal, batch => reading.schemaFolder.toSeq.flatMap(_.reports(batch)))
  reading.schemaFolder.foreach(_.requireOutside(position.folder))

  private var current: Option[(SourceOffset, MicroBatch)] = None

  // Any limit will do, to tell other triggers from Trigger.Once: the service sizes the batches.
  override def getDefaultReadLimit: ReadLimit = ReadLimit.maxFiles(options.maxFiles.getOrElse(1000))

  override def prepareForTriggerAvailableNow(): Unit = position.stopAtHead()

  override def getOffset: Option[Offset] = throw new IllegalStateException("Spark calls latestOffset instead")

  override def latestOffset(start: AnyOffset, limit: ReadLimit): AnyOffset = {
    release()
    val mostBatches = if (limit.isInstanceOf[ReadAllAvailable]) SourceOptions.MostInFlight else 1
    position.advance(Option(start).map(SourceOffset.parse), mostBatches).fold(start)(SourceOffset.after)
  }

  /** Reads nothing yet, since a restart also asks for the batch that was last done. */
  override def getBatch(start: Option[Offset], end: Offset): DataFrame = {
    release()
    if (!Json.parse(end.json).has("entry")) requireChosenHeader()
    val last = SourceOffset.parse(end)
    val entries = position.entries(start.map(SourceOffset.parse), last)
    val folder = entries.lastOption.fold(position.folder)(_.origin.folder)
    val batch = new MicroBatch(reading, schema, folder, entries, journal)
    current = Some((last, batch))
    toDataFrame(spark, LogicalRelation(batch.relation, isStreaming = true))
  }

  /** Spark calls this a batch late, once no restart can ask for anything before `end`. */
  override def commit(end: Offset): Unit = journal.releaseBefore(SourceOffset.parse(end).entry)

  /** Spark says nothing when a run's last batch is done, so its own log is asked. */
  override def stop(): Unit =
    try {
      release()
      options.transport.stopRetrying()
      for ((end, _) <- current if isInCommitLog(end)) position.commitThrough(end.entry)
    } catch {
      case NonFatal(error) => log.warn(s"the last batch of stream ${stream.name} is left for the next run: $error")
    }

  override def toString: String = s"FiletideSource[${stream.name}, ${options.path}]"

  private def release(): Unit = for ((_, batch) <- current) batch.release()

  private def isInCommitLog(end: SourceOffset): Boolean = {
    val committed = checkpoint.list("commits").filter(_.forall(_.isDigit)).map(_.toLong)
    committed.nonEmpty && checkpoint.read(s"offsets/${committed.max}").exists(_.split("\n").contains(end.json))
  }

  private def nameFromQuery: String = checkpoint.read("metadata") match {
    case Some(metadata) => s"spark-${Json.parse(metadata).get("id").asText}-${metadataPath.getName}"
    case None => throw new FiletideException(s"the checkpoint of $metadataPath has no query id", "set filetide.stream")
  }

  /** A job that relied on the default of filetide 0.1 would load each header as a row. */
  private def requireChosenHeader(): Unit =
    if (options.format == Format.Csv && options.hasGivenSchema && options.header.isEmpty) {
      throw new FiletideException(
        "this checkpoint was written when the option header was true by default; with a .schema() it is now false",
        "set header to true or false"
      )
    }
}

private[filetide] object FiletideSource {
  private val log = LoggerFactory.getLogger(classOf[FiletideSource])

  /** Calls `Dataset.ofRows`, which moved to the package `classic` in Spark 4. */
  private def toDataFrame(spark: SparkSession, plan: LogicalPlan): DataFrame = {
    val home = if (spark.version.startsWith("3.")) "org.apache.spark.sql" else "org.apache.spark.sql.classic"
    val session = Utils.classForName[AnyRef](s"$home.SparkSession")
    val ofRows = Utils.classForName[AnyRef](s"$home.Dataset").getMethod("ofRows", session, classOf[LogicalPlan])
    ofRows.invoke(null, spark, plan).asInstanceOf[DataFrame]
  }
}
