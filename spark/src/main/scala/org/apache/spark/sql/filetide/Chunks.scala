package org.apache.spark.sql.filetide

import java.util.Arrays

import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.UnsafeRow
import org.apache.spark.unsafe.Platform
import org.apache.spark.unsafe.Platform.BYTE_ARRAY_OFFSET

/** Rows packed into byte arrays, which Spark can keep, spill and send under any serializer.
  *
  * A chunk is a word that says whether new columns were seen, and then for each row a word with its length and its bytes.
  */
private[filetide] object Chunks {
  private val Word = 8
  private val FirstBytes = 4 << 10
  // Below the size at which the G1 collector gives an array regions of its own.
  private val UsualBytes = 256 << 10

  /** Gives at least one chunk, and the last only after `rows` has ended. */
  def pack(rows: Iterator[UnsafeRow], hasNewColumns: => Boolean): Iterator[Array[Byte]] = new Iterator[Array[Byte]] {
    private var buffer = new Array[Byte](FirstBytes)
    private var hasEnded = false

    override def hasNext: Boolean = !hasEnded

    override def next(): Array[Byte] = {
      var used = Word
      while (used < UsualBytes && !hasEnded) {
        if (rows.hasNext) used = append(rows.next(), used) else hasEnded = true
      }
      Platform.putLong(buffer, BYTE_ARRAY_OFFSET.toLong, if (hasNewColumns) 1L else 0L)
      Arrays.copyOf(buffer, used)
    }

    private def append(row: UnsafeRow, at: Int): Int = {
      val end = Math.addExact(at + Word, row.getSizeInBytes)
      if (end > buffer.length) buffer = Arrays.copyOf(buffer, math.max(end, math.min(end, UsualBytes) * 2))
      Platform.putLong(buffer, BYTE_ARRAY_OFFSET.toLong + at, row.getSizeInBytes.toLong)
      row.writeToMemory(buffer, BYTE_ARRAY_OFFSET.toLong + at + Word)
      end
    }
  }

  def hasNewColumns(chunk: Array[Byte]): Boolean = Platform.getLong(chunk, BYTE_ARRAY_OFFSET.toLong) != 0

  /** Points one row object at each row in turn. */
  def unpack(chunks: Iterator[Array[Byte]], width: Int): Iterator[InternalRow] = new Iterator[InternalRow] {
    private val row = new UnsafeRow(width)
    private var chunk = Array.emptyByteArray
    private var at = 0

    override def hasNext: Boolean = {
      while (at == chunk.length && chunks.hasNext) {
        chunk = chunks.next()
        at = Word
      }
      at < chunk.length
    }

    override def next(): InternalRow = {
      if (!hasNext) throw new NoSuchElementException
      val length = Platform.getLong(chunk, BYTE_ARRAY_OFFSET.toLong + at).toInt
      row.pointTo(chunk, BYTE_ARRAY_OFFSET.toLong + at + Word, length)
      at += Word + length
      row
    }
  }
}
