package org.apache.spark.sql.filetide

import java.io.File
import java.time.ZoneId
import java.util.Locale

import com.fasterxml.jackson.databind.node.ObjectNode
import org.apache.spark.network.util.JavaUtils
import org.apache.spark.sql.catalyst.util.{CaseInsensitiveMap, DateTimeUtils}
import org.apache.spark.sql.filetide.GivenOptions.{lower, refuse}
import org.apache.spark.sql.internal.SQLConf
import org.apache.spark.unsafe.types.UTF8String

/** A query's options under Auto Loader's and Spark's names, checked. This stays on the driver: it holds the token. */
private[filetide] final class SourceOptions(
    parameters: Map[String, String],
    conf: SQLConf,
    val hasGivenSchema: Boolean
) {
  import SourceOptions._

  private val options = new GivenOptions(parameters match {
    // Hadoop's settings depend on their case.
    case folded: CaseInsensitiveMap[String @unchecked] => folded.originalMap
    case plain => plain
  })

  val path: String = options.text("path").filter(_.nonEmpty).map(absolute).getOrElse {
    refuse("the option path is required: give load() the folder to read")
  }
  val stream: Option[String] = options.text("filetide.stream").filter(_.nonEmpty)
  private val servers = options.text("filetide.server").orElse(variable("FILETIDE_SERVER"))
  private val token = options.text("filetide.token").orElse(variable("FILETIDE_TOKEN"))

  val format: Format = options.choice("cloudFiles.format", Format.All.map(_.name): _*) match {
    case Some(name) => Format.All.filter(_.name == name).head
    case None => refuse(s"the option cloudFiles.format is required: one of ${Format.All.map(_.name).mkString(", ")}")
  }
  val zone: ZoneId = options.get("timeZone")(parseZone).getOrElse(parseZone(conf.sessionLocalTimeZone))

  val schemaLocation: Option[String] = options.text("cloudFiles.schemaLocation").map(absolute)
  val hints: Seq[Hint] = options.get("cloudFiles.schemaHints", "schemaHints")(Hint.parseAll).getOrElse(Nil)
  val inferTypes: Boolean =
    options.boolean("cloudFiles.inferColumnTypes", "inferColumnTypes", "inferSchema").contains(true)
  val partitionColumns: Option[Seq[String]] =
    options.get("cloudFiles.partitionColumns", "partitionColumns")(_.split(",").map(_.trim).filter(_.nonEmpty).toSeq)

  private val chosenEvolution =
    options.choice("cloudFiles.schemaEvolutionMode", AddNewColumns, RescueNewColumns, FailOnNewColumns, NoEvolution)
  val evolution: String =
    if (format.hasFixedSchema) NoEvolution
    else chosenEvolution.getOrElse(if (hasGivenSchema) NoEvolution else AddNewColumns)
  val stopsOnNewColumns: Boolean = evolution == AddNewColumns || evolution == FailOnNewColumns

  private val chosenRescuedColumn = options.text("rescuedDataColumn", "cloudFiles.rescuedDataColumn")
  val rescuedColumn: String = chosenRescuedColumn.getOrElse("_rescued_data")
  val addsRescuedColumn: Boolean =
    chosenRescuedColumn.isDefined || (if (hasGivenSchema) evolution == RescueNewColumns else evolution != NoEvolution)
  val corruptColumn: String = options.text("columnNameOfCorruptRecord").getOrElse(conf.columnNameOfCorruptRecord)

  val mode: Option[String] = options.choice("mode", Permissive, DropMalformed, FailFast)
  private val ignoresCorruptFiles = options.boolean("ignoreCorruptFiles")
  val stopsOnBadFiles: Boolean = mode.contains(FailFast) || ignoresCorruptFiles.contains(false)

  val header: Option[Boolean] = options.boolean("header")
  val skipRows: Int = options.number(0, "skipRows").getOrElse(0)
  val decimalComma: Boolean = options.choice("filetide.decimalPoint", ".", ",").contains(",")
  val readsContent: Boolean = !options.boolean("filetide.readContent").contains(false)
  val addsSourceColumns: Boolean = options.boolean("filetide.sourceColumns").contains(true)
  val addsMetadataColumn: Boolean = options.boolean("filetide.metadataColumn").contains(true)
  val onReplace: Option[String] = options.choice("filetide.onReplace", Park, Replace, Append, Fail)
  val tasks: Option[Int] = options.number(1, "filetide.tasks")
  val prefersDirect: Boolean = options.boolean("filetide.direct").contains(true)
  val maxStagedBytes: Option[Long] = options.get("filetide.maxStagedBytes")(parseSize)
  val historyDays: Int = options.number(0, "filetide.checkpointDays").getOrElse(30)

  /** The options of the service's stream that choose files. */
  def filter: ObjectNode = chosenFiles.deepCopy()

  private val chosenFiles = Json.obj(
    "path" -> path,
    "glob" -> options.text("pathGlobFilter", "fileNamePattern"),
    "modified_after" -> options.get("modifiedAfter")(parseInstant(zone)),
    "modified_before" -> options.get("modifiedBefore")(parseInstant(zone)),
    "include_hidden" -> options.boolean("filetide.includeHidden")
  )

  val maxFiles: Option[Int] = options.number(1, "cloudFiles.maxFilesPerTrigger", "maxFilesPerTrigger")

  /** All options of the service's stream. Those that the user left out are left to the service. */
  val streamOptions: ObjectNode = filter.setAll[ObjectNode](
    Json.obj(
      "include_existing_files" -> options.boolean("cloudFiles.includeExistingFiles"),
      "allow_overwrites" -> options
        .choice("cloudFiles.allowOverwrites", "true", "false", "as_new")
        .map[Any](choice => if (choice == "as_new") choice else choice.toBoolean),
      "max_files_per_batch" -> maxFiles,
      "max_bytes_per_batch" -> options.get("cloudFiles.maxBytesPerTrigger", "maxBytesPerTrigger")(parseSize),
      "max_in_flight" -> MostInFlight,
      "clean_source" -> Json.obj(
        "mode" -> options.choice("cloudFiles.cleanSource", "off", "move", "delete"),
        "retention" -> options.get("cloudFiles.cleanSource.retentionDuration")(lower(_).stripPrefix("interval").trim),
        "move_destination" -> options.text("cloudFiles.cleanSource.moveDestination").map(absolute)
      )
    )
  )

  private val storageSettings = options.namesAfter(StoragePrefix).flatMap { name =>
    Store.hadoopSettings(name.toUpperCase(Locale.ROOT), options.text(StoragePrefix + name).get)
  }

  // The service always uses file events, reconciles by itself and reads folders recursively, and a file that is gone
  // never stops a query.
  options.text("cloudFiles.backfillInterval")
  options.boolean("cloudFiles.useManagedFileEvents")
  options.boolean("recursiveFileLookup")
  options.boolean("ignoreMissingFiles")

  /** As in Spark's own file source, any option can be one of Hadoop's settings. */
  val hadoopSettings: Map[String, String] = options.rest ++ storageSettings

  /** For Spark's readers and for Hadoop. */
  val readerOptions: Map[String, String] = hadoopSettings ++ Store.settingsFor(path) ++ Map(
    "timeZone" -> zone.getId,
    "columnNameOfCorruptRecord" -> corruptColumn,
    // As in Auto Loader, whose inference takes the first line for a header.
    "header" -> header.getOrElse(!hasGivenSchema).toString,
    // Whatever the session says: a file that Spark passed over in silence would be committed, and lost.
    "ignoreCorruptFiles" -> "false",
    "ignoreMissingFiles" -> "false"
  )

  for (name <- FileSourceOnly if readerOptions.keys.exists(_.equalsIgnoreCase(name))) {
    refuse(s"filetide cannot honour the option $name of Spark's own file source: remove it")
  }
  if (!readsContent && format != Format.Binary) refuse("filetide.readContent=false needs cloudFiles.format=binaryFile")
  if (prefersDirect && format != Format.Parquet && format != Format.Orc) {
    refuse("filetide.direct needs cloudFiles.format=parquet or orc")
  }
  if ((skipRows > 0 || decimalComma) && format != Format.Csv) {
    refuse("skipRows and filetide.decimalPoint need cloudFiles.format=csv")
  }
  if (hasGivenSchema && evolution == AddNewColumns) {
    refuse("addNewColumns cannot change a given .schema(): give it as cloudFiles.schemaHints instead")
  }
  if (hasGivenSchema && hints.nonEmpty) {
    refuse("cloudFiles.schemaHints has no effect on a given .schema(): use one or the other")
  }

  val transport: Transport = new Transport(parseServers(servers.getOrElse(Transport.DefaultServer)), token)
}

private[filetide] object SourceOptions {
  val AddNewColumns = "addNewColumns"
  val RescueNewColumns = "rescue"
  val FailOnNewColumns = "failOnNewColumns"
  val NoEvolution = "none"

  val Permissive = "PERMISSIVE"
  val DropMalformed = "DROPMALFORMED"
  val FailFast = "FAILFAST"

  val Park = "park"
  val Replace = "replace"
  val Append = "append"
  val Fail = "fail"

  /** The most that the service allows, and so the most batches in one `Trigger.Once`. */
  val MostInFlight = 1000

  private val StoragePrefix = "filetide.storage."
  private val FileSourceOnly = Seq("basePath", "fileNameOnly", "latestFirst", "maxFileAge", "sourceArchiveDir")

  private def variable(name: String): Option[String] = sys.env.get(name).filter(_.nonEmpty)

  /** The service has another working directory. */
  private def absolute(path: String): String =
    if (path.matches("(?s)[A-Za-z][A-Za-z0-9+.-]*:/.*")) path else new File(path).getAbsolutePath

  private def parseServers(text: String): Seq[String] =
    text.split(",", -1).toSeq.map(_.trim.stripSuffix("/")).map { server =>
      if (!server.matches("""https?://\S+""")) {
        refuse(s"filetide.server must be URLs such as ${Transport.DefaultServer}, not '$server'")
      }
      server
    }

  private def parseZone(text: String): ZoneId =
    try ZoneId.of(text, ZoneId.SHORT_IDS)
    catch { case _: java.time.DateTimeException => refuse("expected a zone such as UTC or Europe/Paris") }

  private def parseInstant(zone: ZoneId)(text: String): String =
    DateTimeUtils.stringToTimestamp(UTF8String.fromString(text), zone) match {
      case Some(micros) => DateTimeUtils.microsToInstant(micros).toString
      case None => refuse("expected a time such as 2027-01-31T09:00:00")
    }

  private def parseSize(text: String): Long =
    try JavaUtils.byteStringAsBytes(lower(text).replace(" ", "").replace("ib", "b"))
    catch { case _: NumberFormatException => refuse("expected a size such as 500m or 10g") }
}
