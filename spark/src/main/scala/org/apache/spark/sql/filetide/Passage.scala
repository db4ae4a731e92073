package org.apache.spark.sql.filetide

import org.apache.spark.broadcast.Broadcast
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.execution.datasources.PartitionedFile
import org.apache.spark.util.SerializableConfiguration

/** What a file of a scan carries to the executor, where it gives the rows of a range of that file. */
private[filetide] sealed trait Passage extends Serializable {

  /** `direct` reads the range with Spark's own reader. */
  def rows(range: PartitionedFile, direct: => Iterator[InternalRow]): Iterator[InternalRow]
}

private[filetide] object Passage {

  /** Its key among the file's metadata. */
  val Key = "filetide"

  /** Spark's ranges need not be the pieces, but they cover the file, so each piece starts in exactly one. */
  final class Staged(staged: StagedRows, pieces: Seq[Piece]) extends Passage {
    override def rows(range: PartitionedFile, direct: => Iterator[InternalRow]): Iterator[InternalRow] = {
      val end = range.start + math.max(range.length, 1)
      pieces.iterator.filter(piece => range.start <= piece.start && piece.start < end).flatMap(staged.rows)
    }
  }

  /** Rows may have gone out by the time that a fault shows, so it fails the batch, whose next attempt is staged. */
  final class Direct(file: Delivery, conf: Broadcast[SerializableConfiguration]) extends Passage {
    override def rows(range: PartitionedFile, direct: => Iterator[InternalRow]): Iterator[InternalRow] = {
      val stamp = Store.requireVersion(file, conf.value.value)
      // These may be columnar batches, which Spark passes off as rows.
      val items: Iterator[AnyRef] = Inspection.reading(file)(direct)
      val checked = new Iterator[AnyRef] {
        private var hasEnded = false

        override def hasNext: Boolean = {
          if (!hasEnded && !Inspection.reading(file)(items.hasNext)) {
            Store.requireUnchanged(file, stamp, conf.value.value)
            hasEnded = true
          }
          !hasEnded
        }

        override def next(): AnyRef = items.next()
      }
      checked.asInstanceOf[Iterator[InternalRow]]
    }
  }
}
