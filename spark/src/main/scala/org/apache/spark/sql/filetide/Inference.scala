package org.apache.spark.sql.filetide

import org.apache.parquet.format.converter.ParquetMetadataConverter
import org.apache.parquet.hadoop.util.HadoopInputFile
import org.apache.parquet.hadoop.{Footer, ParquetFileReader}
import org.apache.parquet.HadoopReadOptions
import org.apache.spark.sql.catalyst.csv.CSVInferSchema
import org.apache.spark.sql.execution.datasources.parquet.{ParquetFileFormat, ParquetToSparkSchemaConverter}
import org.apache.spark.sql.types._
import org.apache.spark.sql.Encoders

/** Finds the columns of files with Spark's own inference. A file that cannot be read adds none. */
private[filetide] final class Inference(reading: Reading) {
  import reading.{options, spark}

  /** The schema to start with. */
  def first(folder: String, sample: Seq[Delivery]): StructType = {
    val files = sample.filter(file => file.size > 0 && reading.obstacle(file).isEmpty)
    val (found, problems) = inFiles(files)
    if (found.isEmpty && options.hints.isEmpty) {
      val cause =
        problems.headOption.fold(s"no file under $folder has any rows yet")(bad => s"${bad.url}: ${bad.error}")
      throw new FiletideException(
        s"cannot infer a schema: $cause",
        "give a .schema(), or start once a readable file is there"
      )
    }
    grow(new StructType, Schemas.extend(found, inFolders(folder, files)))
  }

  /** `known` plus the fields at any depth that only the files have. */
  def grown(known: StructType, files: Seq[Delivery]): StructType = grow(known, inFiles(files)._1)

  /** `known` plus what `found` adds, with the types that the options ask for. */
  def grow(known: StructType, found: StructType): StructType = {
    val typed = Schemas.settled(found).map { field =>
      val keepsShape =
        Schemas.find(known, field.name).isDefined || options.hints.exists(_.path.head.equalsIgnoreCase(field.name))
      if (options.format.isParsedText && !options.inferTypes && !keepsShape) field.copy(dataType = StringType)
      else field
    }
    val hinted = options.hints.foldLeft(StructType(typed))((schema, hint) => hint.applyTo(schema))
    Schemas.extend(known, Schemas.without(hinted, SourceSchema.addedColumns(options).fieldNames.toSeq))
  }

  /** The schema of each file of a format that Spark reads by the file's own. */
  def schemasOf(files: Seq[Delivery]): Seq[Either[Report, StructType]] = {
    val converter = new ParquetToSparkSchemaConverter(spark.sessionState.conf)
    val readerOptions =
      reading.readerOptions("inferSchema" -> options.inferTypes.toString, "mode" -> SourceOptions.DropMalformed)
    reading.inspectEach(files) { file =>
      val status = Store.status(file, reading.hadoopConf)
      val schema = if (options.format == Format.Parquet) {
        // Spark's own `inferSchema` would start a job for each file.
        val skipping =
          HadoopReadOptions.builder(reading.hadoopConf).withMetadataFilter(ParquetMetadataConverter.SKIP_ROW_GROUPS)
        val reader = ParquetFileReader.open(HadoopInputFile.fromStatus(status, reading.hadoopConf), skipping.build())
        try ParquetFileFormat.readSchemaFromFooter(new Footer(status.getPath, reader.getFooter), converter)
        finally reader.close()
      } else {
        reading.sparkFormat.inferSchema(spark, readerOptions, Seq(status)).getOrElse(new StructType)
      }
      schema.asNullable
    }
  }

  private def inFiles(files: Seq[Delivery]): (StructType, Seq[Report]) = {
    val results = options.format match {
      case _ if files.isEmpty => Nil
      case Format.JsonText => Seq(Right(inJson(files)))
      case Format.Csv => inCsv(files)
      case _ => schemasOf(files)
    }
    (results.flatMap(_.toOption).foldLeft(new StructType)(Schemas.widen), results.flatMap(_.left.toOption))
  }

  private def inJson(files: Seq[Delivery]): StructType = {
    val text = new JsonText(reading.jsonOptions(), reading.sharedConf)
    val conf = reading.sharedConf
    val records = spread(files).flatMap { file =>
      // The first pass finds out whether the file can be read, without holding its records.
      val isReadable =
        Inspection.ofWhole(file, conf.value.value)(Inspection.reading(file)(text.values(file).size)).isRight
      if (isReadable) text.values(file) else Iterator.empty
    }
    val changes = Seq("primitivesAsString" -> (!options.inferTypes).toString, "mode" -> SourceOptions.DropMalformed)
    val settings =
      reading.readerOptions(changes: _*).filter { case (key, _) => !Inference.OfBytes(GivenOptions.lower(key)) }
    spark.read.options(settings).json(spark.createDataset(records)(Encoders.STRING)).schema
  }

  private def inCsv(files: Seq[Delivery]): Seq[Either[Report, StructType]] = {
    val text = reading.csvText
    val conf = reading.sharedConf
    val inferTypes = options.inferTypes
    spread(files)
      .map(file => Inspection.ofWhole(file, conf.value.value)(Inspection.reading(file)(text.columns(file, inferTypes))))
      .collect()
      .toSeq
  }

  private def inFolders(folder: String, files: Seq[Delivery]): StructType = {
    val inference = new CSVInferSchema(reading.csvText.options)
    val pairs = files.flatMap(FileColumns.folders(_, folder)).distinct.filter { case (name, _) =>
      options.partitionColumns.forall(_.exists(_.equalsIgnoreCase(name)))
    }
    pairs.foldLeft(new StructType) { case (schema, (name, value)) =>
      val dataType = if (options.inferTypes) inference.inferField(NullType, value.orNull) else StringType
      Schemas.widen(schema, new StructType().add(name, dataType))
    }
  }

  private def spread(files: Seq[Delivery]) =
    spark.sparkContext.parallelize(files, math.min(files.size, reading.parallelism))
}

private[filetide] object Inference {

  /** The options that no longer apply once records are strings. */
  private val OfBytes = Set("encoding", "charset", "multiline", "linesep")
}
