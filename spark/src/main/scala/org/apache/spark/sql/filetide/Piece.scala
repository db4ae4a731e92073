package org.apache.spark.sql.filetide

import org.apache.hadoop.conf.Configuration
import org.apache.spark.Partition
import org.apache.spark.paths.SparkPath
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.execution.datasources.PartitionedFile

/** A range of a file's bytes, read by the `layout`th reader. `constants` are the columns that its content does not give. */
private[filetide] final case class Piece(
    index: Int,
    file: Delivery,
    start: Long,
    length: Long,
    layout: Int,
    constants: InternalRow
) extends Partition {

  def forSpark(conf: Configuration): PartitionedFile = Piece.range(file, start, length, conf)
}

private[filetide] object Piece {
  def whole(file: Delivery, conf: Configuration): PartitionedFile = range(file, 0, file.size, conf)

  private def range(file: Delivery, start: Long, length: Long, conf: Configuration): PartitionedFile = {
    val path = SparkPath.fromPath(Store.path(file.url, conf))
    PartitionedFile(
      InternalRow.empty,
      path,
      start,
      length,
      Array.empty,
      file.modifiedAt.toEpochMilli,
      file.size,
      Map.empty
    )
  }
}
