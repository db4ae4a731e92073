package org.apache.spark.sql.filetide

import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.{FileStatus, Path}
import org.apache.hadoop.mapreduce.Job
import org.apache.spark.sql.SparkSession
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.execution.datasources.parquet.ParquetFileFormat
import org.apache.spark.sql.execution.datasources.{FileFormat, OutputWriterFactory, PartitionedFile}
import org.apache.spark.sql.internal.SQLConf
import org.apache.spark.sql.sources.Filter
import org.apache.spark.sql.types.{StructField, StructType}

private[filetide] trait ReadOnlyFormat extends FileFormat {
  override def inferSchema(
      spark: SparkSession,
      options: Map[String, String],
      files: Seq[FileStatus]
  ): Option[StructType] = None

  override def prepareWrite(
      spark: SparkSession,
      job: Job,
      options: Map[String, String],
      schema: StructType
  ): OutputWriterFactory =
    throw new FiletideException("filetide cannot be written to", "use it with readStream")

  /** The same for every format, since Spark asks the provider before it knows the options. */
  override def metadataSchemaFields: Seq[StructField] = FileFormat.BASE_METADATA_FIELDS
}

/** The file format of one micro-batch's scan. */
private[filetide] trait BatchFormat extends ReadOnlyFormat {
  protected def batch: MicroBatch

  private def reading = batch.reading

  override def isSplitable(spark: SparkSession, options: Map[String, String], path: Path): Boolean =
    reading.canSplit(path)

  override def supportBatch(spark: SparkSession, schema: StructType): Boolean =
    batch.isDirect && reading.sparkFormat.supportBatch(spark, schema)

  override def vectorTypes(required: StructType, partitions: StructType, conf: SQLConf): Option[Seq[String]] =
    reading.sparkFormat.vectorTypes(required, partitions, conf)

  override def buildReaderWithPartitionValues(
      spark: SparkSession,
      data: StructType,
      partitions: StructType,
      required: StructType,
      filters: Seq[Filter],
      options: Map[String, String],
      conf: Configuration
  ): PartitionedFile => Iterator[InternalRow] = {
    batch.expectScan(Request(data, required, filters))
    def sparkReader =
      reading.sparkFormat.buildReaderWithPartitionValues(spark, data, partitions, required, filters, options, conf)
    BatchFormat.through(if (batch.isDirect) Some(sparkReader) else None)
  }

  override def toString: String = s"filetide ${reading.options.format.name}"
}

private[filetide] object BatchFormat {

  /** Spark prunes inside structs only for formats that it knows by their classes. */
  def apply(batch: MicroBatch, allowsNestedPruning: Boolean): FileFormat =
    if (allowsNestedPruning) new ForParquet(batch) else new ForAny(batch)

  private final class ForParquet(@transient protected val batch: MicroBatch) extends ParquetFileFormat with BatchFormat
  private final class ForAny(protected val batch: MicroBatch) extends BatchFormat

  private def through(
      direct: Option[PartitionedFile => Iterator[InternalRow]]
  ): PartitionedFile => Iterator[InternalRow] =
    range => range.otherConstantMetadataColumnValues(Passage.Key).asInstanceOf[Passage].rows(range, direct.get(range))
}
