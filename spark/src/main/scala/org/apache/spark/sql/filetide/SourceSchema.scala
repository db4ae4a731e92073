package org.apache.spark.sql.filetide

import java.util.UUID

import scala.concurrent.duration._

import org.apache.spark.sql.filetide.GivenOptions.refuse
import org.apache.spark.sql.types.{StringType, StructField, StructType}

/** The schema of a source's rows: the given, fixed or inferred columns, and those that the options add. */
private[filetide] object SourceSchema {
  private val SampleFiles = 1000
  private val SampleBytes = 256L << 20
  private val FirstFileWait = 5.seconds

  def resolve(reading: Reading, chosen: Option[StructType]): StructType = {
    val options = reading.options
    val columns = chosen.orElse(options.format.fixedSchema).getOrElse(savedOrInferred(reading))
    // Hints are applied at each start, so that they can be changed.
    val hinted = options.hints.foldLeft(withPartitionColumns(columns, options))((schema, hint) => hint.applyTo(schema))
    val schema = StructType(hinted ++ Schemas.without(addedColumns(options), hinted.fieldNames.toSeq)).asNullable
    for (rescued <- Schemas.find(schema, options.rescuedColumn) if rescued.dataType != StringType) {
      refuse(s"the column ${rescued.name} holds rescued data, and must be a string")
    }
    val parsed =
      Schemas.without(schema, FileColumns.describing(schema).map(_.name) ++ options.partitionColumns.getOrElse(Nil))
    for (field <- parsed if !options.format.hasFixedSchema && !reading.sparkFormat.supportDataType(field.dataType)) {
      refuse(s"${options.format.name} cannot hold the column ${field.name} of type ${field.dataType.sql}")
    }
    schema
  }

  /** A file's own columns of these names are rescued. */
  def addedColumns(options: SourceOptions): StructType = {
    val rescued = if (options.addsRescuedColumn) Seq(StructField(options.rescuedColumn, StringType)) else Nil
    StructType(rescued ++ FileColumns.askedFor(options))
  }

  private def withPartitionColumns(schema: StructType, options: SourceOptions): StructType =
    Schemas.extend(schema, StructType(options.partitionColumns.getOrElse(Nil).map(StructField(_, StringType))))

  private def savedOrInferred(reading: Reading): StructType = {
    val saved = reading.schemaFolder.getOrElse {
      refuse("give a .schema(), or set cloudFiles.schemaLocation, where the inferred one is kept")
    }
    if (saved.columns.isEmpty) {
      val (folder, files) = sample(reading.options)
      saved.requireOutside(folder)
      saved.addColumns(new Inference(reading).first(folder, files))
    }
    saved.columns
  }

  /** The first batch of a stream made for the purpose, so that the service chooses the files as it will for the query. */
  private def sample(options: SourceOptions): (String, Seq[Delivery]) = {
    val stream = new ServiceStream(options.transport, s"spark-sample-${UUID.randomUUID}")
    val limits = options.filter.put("max_files_per_batch", SampleFiles).put("max_bytes_per_batch", SampleBytes)
    val status = stream.define(limits)
    try {
      // With `until`, the service lists a path that has no queue, and says whether files are still to come.
      val present = Iterator
        .continually(stream.next(FirstFileWait, Some(status.head)))
        .dropWhile(_.exists(offer => offer.batch.isEmpty && offer.isPending))
        .next()
      val batch = present.flatMap(_.batch).orElse(stream.next(FirstFileWait, None).flatMap(_.batch))
      (status.folder, batch.toSeq.flatMap(_.files))
    } finally stream.delete()
  }
}
