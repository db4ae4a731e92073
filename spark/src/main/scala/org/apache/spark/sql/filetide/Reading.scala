package org.apache.spark.sql.filetide

import java.util.concurrent.{Callable, ExecutionException, Executors}

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.Path
import org.apache.hadoop.io.compress.CompressionCodecFactory
import org.apache.spark.broadcast.Broadcast
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.csv.CSVOptions
import org.apache.spark.sql.catalyst.json.{JSONOptions, JSONOptionsInRead}
import org.apache.spark.sql.catalyst.util.CaseInsensitiveMap
import org.apache.spark.sql.execution.datasources.FileFormat
import org.apache.spark.util.SerializableConfiguration

/** What the driver needs to read one source's files: the session, the options, and Spark's and Hadoop's view of them. */
private[filetide] final class Reading(val spark: SparkSession, val options: SourceOptions) {
  private val ParallelFiles = 16

  val sparkFormat: FileFormat = options.format.sparkFormat()
  val hadoopConf: Configuration = spark.sessionState.newHadoopConfWithOptions(options.readerOptions)
  val schemaFolder: Option[SchemaFolder] =
    options.schemaLocation.map(new SchemaFolder(_, spark.sessionState.newHadoopConfWithOptions(options.hadoopSettings)))

  lazy val sharedConf: Broadcast[SerializableConfiguration] =
    spark.sparkContext.broadcast(new SerializableConfiguration(hadoopConf))

  def parallelism: Int = options.tasks.getOrElse(spark.sparkContext.defaultParallelism)

  /** Why the file must not be opened at all. */
  def obstacle(file: Delivery): Option[String] =
    if (!Store.canName(file)) Some("Hadoop cannot open a key that has an empty, `.` or `..` folder")
    else if (!options.format.isText) None
    else {
      val ending = unknownCompressions.find(GivenOptions.lower(file.key).endsWith)
      ending.map(ending => s"this Spark cannot decompress $ending files; use .gz or .bz2")
    }

  /** Spark would take the compressed bytes of such a file for its text. */
  private lazy val unknownCompressions: Seq[String] = {
    val knowsLongEndings = !Seq("3.", "4.0.").exists(spark.version.startsWith)
    val endings = if (knowsLongEndings) Seq(".xz") else Seq(".xz", ".gzip", ".zstd")
    val codecs = new CompressionCodecFactory(hadoopConf)
    endings.filter(ending => codecs.getCodec(new Path(s"file$ending")) == null)
  }

  def canSplit(path: Path): Boolean = options.skipRows == 0 && sparkFormat.isSplitable(spark, readerOptions(), path)

  def readerOptions(changes: (String, String)*): Map[String, String] =
    CaseInsensitiveMap(options.readerOptions.filter { case (key, _) =>
      !changes.exists(_._1.equalsIgnoreCase(key))
    } ++ changes)

  def jsonOptions(changes: (String, String)*): JSONOptions =
    new JSONOptionsInRead(readerOptions(changes: _*), options.zone.getId, options.corruptColumn)

  def csvText: CsvText = {
    val parsed = new CSVOptions(readerOptions(), false, options.zone.getId, options.corruptColumn)
    new CsvText(parsed, options.skipRows, options.decimalComma, sharedConf)
  }

  /** Looks at several files at once from the driver, since the time for each is mostly the store's latency. */
  def inspectEach[T](files: Seq[Delivery])(look: Delivery => T): Seq[Either[Report, T]] = {
    def inspection(file: Delivery): Callable[Either[Report, T]] = () =>
      Inspection.ofWhole(file, hadoopConf) {
        Store.requireVersion(file, hadoopConf)
        Inspection.reading(file)(look(file))
      }

    val threads = Executors.newFixedThreadPool(ParallelFiles)
    try files.toVector.map(file => threads.submit(inspection(file))).map(_.get)
    catch { case failure: ExecutionException => throw failure.getCause }
    finally threads.shutdownNow()
  }
}
