package org.apache.spark.sql.filetide

import org.apache.hadoop.conf.Configuration
import org.apache.spark.sql.execution.datasources.FileFormat
import org.apache.spark.sql.filetide.GivenOptions.lower
import org.apache.spark.sql.sources.Filter
import org.apache.spark.sql.types._

/** What decides how a file is read: the columns that its folders give, and its own schema if the format has one. */
private[filetide] final case class Layout(folderColumns: Seq[StructField], inFile: Option[StructType])

/** What Spark's plan asks of a scan. `data` and `required` may have been pruned inside their structs. */
private[filetide] final case class Request(data: StructType, required: StructType, filters: Seq[Filter])

/** Chooses the reader for each layout: Spark's own, unless that would drop or null something. */
private[filetide] final class Readers(reading: Reading, schema: StructType) {
  import reading.options

  private val rescuedColumn = Schemas.find(schema, options.rescuedColumn).map(_.name)
  private val corruptColumn = schema.fieldNames.find(_ == options.corruptColumn && options.format.isParsedText)

  val describing: Seq[StructField] = FileColumns.describing(schema)

  /** Whether unknown fields and misfits must be seen, which Spark's readers do not allow. */
  val seesLeftovers: Boolean = rescuedColumn.isDefined || options.stopsOnNewColumns

  val needsFileSchemas: Boolean = options.format match {
    case Format.Parquet | Format.Orc => true
    case Format.Avro | Format.Xml => seesLeftovers
    case _ => false
  }

  /** The columns that a `name=value` folder may fill. */
  val fillable: StructType = {
    val fixed = options.format.fixedSchema.toSeq.flatMap(_.fieldNames)
    Schemas.without(schema, describing.map(_.name) ++ rescuedColumn ++ corruptColumn ++ fixed)
  }

  def fitting(layout: Layout): Fitting = fittingOf(schema, layout)

  /** Whether Spark's reader, given the source's schema, gives all that such a file holds. */
  def conforms(layout: Layout): Boolean = layout.inFile.forall { inFile =>
    val columns = fitting(layout).columns
    Schemas.agree(columns, inFile) && !(seesLeftovers && Schemas.extend(columns, inFile) != columns)
  }

  /** A reader that fits rows itself gives whole columns. */
  def allowsNestedPruning: Boolean = options.format == Format.Parquet && !seesLeftovers

  def readerFor(layout: Layout, request: Request): PieceReader = {
    val whole = fitting(layout)
    // The reader of `binaryFile` takes no schema but its own.
    val pruned =
      if (options.format == Format.Binary) Format.Binary.fixedSchema.get
      else fittingOf(request.data, layout).sparkSchema
    val required = StructType(request.required.filter(field => pruned.fieldNames.contains(field.name)))
    val filters = request.filters.filter(_.references.forall(name => required.fieldNames.exists(isWithin(name, _))))
    def plain = sparkReader(pruned, required, filters, whole.sparkMode)

    options.format match {
      case Format.Binary if !options.readsContent => NoContentReader
      case Format.JsonText if seesLeftovers =>
        new RescuingJsonReader(whole, new JsonText(reading.jsonOptions(), reading.sharedConf))
      case Format.JsonText =>
        new PlainJsonReader(required, filters, reading.jsonOptions("mode" -> whole.sparkMode), reading.sharedConf)
      case Format.Csv =>
        val enforcesSchema = reading.readerOptions().contains("enforceSchema")
        val byPosition = if (seesLeftovers) None else Some(plain)
        new CsvReader(whole, reading.csvText, byPosition, options.hasGivenSchema, enforcesSchema)
      case Format.Xml if seesLeftovers =>
        val asInFile = Schemas.without(xmlSchema(whole.columns, layout.inFile.get), corruptColumn.toSeq)
        typed(whole, asInFile)
      // Spark's Parquet reader fails on a type that it cannot convert, where its ORC reader gives nulls.
      case Format.Parquet if !seesLeftovers => plain
      case _ if !conforms(layout) => typed(whole, layout.inFile.get)
      case _ => plain
    }
  }

  private def fittingOf(columns: StructType, layout: Layout): Fitting = {
    val notParsed = (describing ++ layout.folderColumns).map(_.name) ++ rescuedColumn ++ corruptColumn
    Fitting(
      Schemas.without(columns, notParsed),
      schema.fieldNames.map(lower).toSet,
      rescuedColumn,
      corruptColumn,
      options.mode
    )
  }

  private def isWithin(reference: String, column: String) = reference == column || reference.startsWith(column + ".")

  private def typed(fitting: Fitting, inFile: StructType): PieceReader = {
    val asInFile = sparkReader(inFile, inFile, Nil, fitting.copy(corruptColumn = None).sparkMode)
    val exact = Seq(
      "timestampFormat" -> "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
      "timestampNTZFormat" -> "yyyy-MM-dd'T'HH:mm:ss.SSSSSS"
    )
    new TypedReader(fitting, asInFile, reading.jsonOptions(exact: _*))
  }

  /** XML has no types of its own, so Spark converts to the schema's wherever the shape allows. */
  private def xmlSchema(columns: StructType, inFile: StructType): StructType = Schemas.merge(columns, inFile) {
    case (ArrayType(element: StructType, _), single: StructType) => ArrayType(xmlSchema(element, single))
    case (_: AtomicType | _: StructType, repeated: ArrayType) => repeated
    case (wanted, _) => wanted
  }

  private def sparkReader(data: StructType, required: StructType, filters: Seq[Filter], mode: String): PieceReader = {
    val settings = reading.readerOptions(FileFormat.OPTION_RETURNING_BATCH -> "false", "mode" -> mode)
    // Some readers write into the configuration.
    val conf = new Configuration(reading.hadoopConf)
    val none = new StructType
    new SparkReader(
      required,
      reading.sparkFormat.buildReaderWithPartitionValues(reading.spark, data, none, required, filters, settings, conf)
    )
  }
}
