package org.apache.spark.sql.filetide

import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.util.DateTimeUtils
import org.apache.spark.sql.execution.datasources.PartitionedFile
import org.apache.spark.sql.types.StructType
import org.apache.spark.unsafe.types.UTF8String

/** Rows, and their schema. A reader may use one row object for all of them. */
private[filetide] final case class Rows(schema: StructType, iterator: Iterator[InternalRow])

/** Made on the driver, and called on an executor for each piece of a file. */
private[filetide] trait PieceReader extends Serializable {
  def read(file: Delivery, range: PartitionedFile, leftovers: Leftovers): Rows
}

/** One of Spark's own readers, as it is. */
private[filetide] final class SparkReader(schema: StructType, reader: PartitionedFile => Iterator[InternalRow])
    extends PieceReader {

  override def read(file: Delivery, range: PartitionedFile, leftovers: Leftovers): Rows = Rows(schema, reader(range))
}

/** The row of `binaryFile` from what the service knows, for `filetide.readContent=false`. */
private[filetide] object NoContentReader extends PieceReader {
  private val schema = Schemas.without(Format.Binary.fixedSchema.get, Seq("content"))

  override def read(file: Delivery, range: PartitionedFile, leftovers: Leftovers): Rows = {
    val path = UTF8String.fromString(range.toPath.toString)
    Rows(schema, Iterator.single(InternalRow(path, DateTimeUtils.instantToMicros(file.modifiedAt), file.size)))
  }
}
