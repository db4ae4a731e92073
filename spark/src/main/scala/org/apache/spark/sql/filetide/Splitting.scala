package org.apache.spark.sql.filetide

import scala.collection.mutable.ArrayBuffer

/** Cuts files into ranges and deals those out to tasks, by the settings of Spark's own file sources. */
private[filetide] final class Splitting(reading: Reading, files: Seq[Delivery]) {
  private val conf = reading.spark.sessionState.conf
  private val openCost = conf.filesOpenCostInBytes

  private val bytesPerTask = {
    val tasks = reading.options.tasks.orElse(conf.filesMinPartitionNum).getOrElse(reading.parallelism)
    math.min(conf.filesMaxPartitionBytes, math.max(openCost, files.map(_.size + openCost).sum / tasks))
  }

  /** The start and the length of each range. */
  def ranges(file: Delivery): Seq[(Long, Long)] =
    if (file.size <= bytesPerTask || !reading.canSplit(Store.path(file.url, reading.hadoopConf))) Seq((0L, file.size))
    else (0L until file.size by bytesPerTask).map(start => (start, math.min(bytesPerTask, file.size - start)))

  def tasks(pieces: Seq[Piece]): Seq[Seq[Piece]] = {
    val groups = ArrayBuffer.empty[Vector[Piece]]
    var load = 0L
    for (piece <- pieces.sortBy(-_.length)) {
      if (groups.isEmpty || load + piece.length > bytesPerTask) {
        groups += Vector.empty
        load = 0
      }
      groups(groups.size - 1) :+= piece
      load += piece.length + openCost
    }
    groups.toVector
  }
}
