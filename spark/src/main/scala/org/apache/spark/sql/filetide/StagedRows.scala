package org.apache.spark.sql.filetide

import scala.collection.mutable

import org.apache.spark.broadcast.Broadcast
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{BoundReference, JoinedRow, Literal, UnsafeProjection, UnsafeRow}
import org.apache.spark.sql.types.StructType
import org.apache.spark.storage.StorageLevel
import org.apache.spark.util.SerializableConfiguration
import org.apache.spark.{Partition, SparkContext, TaskContext}

/** How the files of one layout become rows. `constants` describes those of its pieces. */
private[filetide] final case class Recipe(reader: PieceReader, fitting: Fitting, constants: StructType)

/** What reading a piece showed: why its file gives no rows, or else whether it has new columns. */
private[filetide] final case class Finding(file: Delivery, result: Either[Report, Boolean])

/** The rows of a batch, cached piece by piece before the sink sees any.
  *
  * Spark cannot take rows back. So one job reads every piece into the executors' memory or disks, and the query's own job
  * then takes the rows of the files whose pieces were all good. A piece that is lost in between is read again.
  */
private[filetide] final class StagedRows(
    context: SparkContext,
    @transient private val pieces: Seq[Piece],
    recipes: IndexedSeq[Recipe],
    output: StructType,
    conf: Broadcast[SerializableConfiguration],
    checksVersions: Boolean
) extends RDD[Array[Byte]](context, Nil) {

  /** Each task has its own copy of this object. Compiling a projection costs more than reading a small file. */
  @transient private lazy val projections = mutable.Map.empty[(StructType, StructType), UnsafeProjection]

  /** Reads all pieces, in one task for each group. Unless their rows are kept, `rows` reads them again. */
  def stage(groups: Seq[Seq[Piece]], keepsRows: Boolean): Seq[Finding] = {
    if (keepsRows) setName("filetide batch").persist(StorageLevel.MEMORY_AND_DISK)
    if (groups.isEmpty) Nil else sparkContext.parallelize(groups, groups.size).flatMap(_.map(inspect)).collect().toSeq
  }

  /** On an executor, the rows of a piece that was staged on any. */
  def rows(piece: Piece): Iterator[InternalRow] = Chunks.unpack(iterator(piece, TaskContext.get()), output.length)

  override protected def getPartitions: Array[Partition] = pieces.toArray[Partition]

  override def compute(partition: Partition, task: TaskContext): Iterator[Array[Byte]] = {
    val piece = partition.asInstanceOf[Piece]
    val recipe = recipes(piece.layout)
    val hadoopConf = conf.value.value
    val stamp = if (checksVersions) Some(Store.requireVersion(piece.file, hadoopConf)) else None
    val leftovers = new Leftovers(recipe.fitting, piece.file.url)
    val found = Inspection.reading(piece.file)(recipe.reader.read(piece.file, piece.forSpark(hadoopConf), leftovers))
    val chunks = Chunks.pack(
      found.iterator.map(toOutput(found.schema, recipe.constants, piece.constants)),
      leftovers.hasNewColumns
    )

    new Iterator[Array[Byte]] {
      override def hasNext: Boolean = chunks.hasNext

      override def next(): Array[Byte] = {
        task.killTaskIfInterrupted()
        val chunk = Inspection.reading(piece.file)(chunks.next())
        // A file that is rewritten while it is read gives a mixture, or is cut short, and no error.
        if (!chunks.hasNext) stamp.foreach(Store.requireUnchanged(piece.file, _, hadoopConf))
        chunk
      }
    }
  }

  private def inspect(piece: Piece): Finding = {
    val result = Inspection.ofRange(piece.file, piece.start, piece.length, conf.value.value)(
      iterator(piece, TaskContext.get()).count(Chunks.hasNewColumns) > 0
    )
    Finding(piece.file, result)
  }

  /** Each column comes from the file's constants, or else from the reader, or else is null. */
  private def toOutput(read: StructType, constants: StructType, values: InternalRow): InternalRow => UnsafeRow = {
    val projection = projections.getOrElseUpdate(
      (read, constants), {
        val joined = read.fieldNames ++ constants.fieldNames
        UnsafeProjection.create(output.map { field =>
          val index = joined.lastIndexOf(field.name)
          if (index < 0) Literal(null, field.dataType) else BoundReference(index, field.dataType, nullable = true)
        })
      }
    )
    val isReady = read.fieldNames.sameElements(output.fieldNames)
    val both = new JoinedRow().withRight(values)

    {
      case ready: UnsafeRow if isReady => ready
      case row if constants.isEmpty => projection(row)
      case row => projection(both.withLeft(row))
    }
  }
}
