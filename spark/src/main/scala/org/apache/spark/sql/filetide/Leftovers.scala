package org.apache.spark.sql.filetide

import scala.collection.mutable.ArrayBuffer

import com.fasterxml.jackson.databind.node.{ObjectNode, TextNode}
import com.fasterxml.jackson.databind.util.RawValue
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow
import org.apache.spark.sql.filetide.GivenOptions.lower
import org.apache.spark.sql.types.{StringType, StructType}
import org.apache.spark.unsafe.types.UTF8String

/** What becomes of the data that does not fit a schema.
  *
  * @param columns
  *   those that are parsed from the file
  * @param taken
  *   the names, in lowercase, of all the source's columns; a field that has one is never a new column
  * @param corruptColumn
  *   set if the schema has Spark's column for malformed records
  */
private[filetide] final case class Fitting(
    columns: StructType,
    taken: Set[String],
    rescuedColumn: Option[String],
    corruptColumn: Option[String],
    mode: Option[String]
) {

  /** The rows of a reader that uses `Leftovers`. Its last two columns are null unless the schema has them. */
  def rowSchema: StructType =
    columns.add(rescuedColumn.getOrElse(""), StringType).add(corruptColumn.getOrElse(""), StringType)

  /** For Spark's own readers, which may null a value only where they keep the record. */
  def sparkMode: String = if (corruptColumn.isDefined) mode.getOrElse(SourceOptions.Permissive) else strictMode

  def sparkSchema: StructType = corruptColumn.fold(columns)(columns.add(_, StringType))

  private def strictMode = mode.filter(_ == SourceOptions.DropMalformed).getOrElse(SourceOptions.FailFast)
}

/** Collects what does not fit the row that is being read, and notes whether the file has new columns. */
private[filetide] final class Leftovers(fitting: Fitting, url: String) {
  private val LongestExcerpt = 200
  private val width = fitting.columns.length

  /** The names and indexes that lead to the value being read. */
  private val path = ArrayBuffer.empty[Any]
  private var rescued: ObjectNode = _
  private var firstMisfit: Option[String] = None
  private var foundNewColumns = false

  def hasNewColumns: Boolean = foundNewColumns

  def newRow(): Array[Any] = {
    path.clear()
    rescued = null
    firstMisfit = None
    new Array[Any](width + 2)
  }

  def enter(step: Any): Unit = path += step

  def leave(): Unit = path.remove(path.length - 1)

  /** Keeps the value being read, which its column cannot hold. Returns the null that stands for it. */
  def misfit(json: String): Any = {
    if (firstMisfit.isEmpty)
      firstMisfit = Some(s"${json.take(LongestExcerpt)} does not fit the column ${path.mkString(".")}")
    keep(json)
    null
  }

  /** Keeps a field that `struct` lacks. */
  def unknown(name: String, struct: StructType, json: => String): Unit = {
    val isTaken = if (path.isEmpty) fitting.taken(lower(name)) else Schemas.find(struct, name).isDefined
    foundNewColumns ||= !isTaken
    enter(name)
    keep(json)
    leave()
  }

  /** The row, or None if the options drop it. */
  def finish(values: Array[Any], record: => String): Option[InternalRow] = firstMisfit match {
    case Some(misfit) if fitting.rescuedColumn.isEmpty =>
      malformed(values, record, s"$misfit; add the string column _rescued_data to keep such values")
    case _ => Some(row(values))
  }

  def malformed(values: Array[Any], record: => String, cause: String): Option[InternalRow] =
    if (fitting.sparkMode == SourceOptions.DropMalformed) None
    else if (fitting.sparkMode == SourceOptions.Permissive) {
      values(width + 1) = UTF8String.fromString(record)
      Some(row(values))
    } else if (fitting.mode.contains(SourceOptions.Permissive) && fitting.rescuedColumn.isDefined) {
      path.clear()
      enter("_corrupt_record")
      keep(Leftovers.quoted(record))
      Some(row(values))
    } else throw new Misfit(cause)

  private def row(values: Array[Any]): InternalRow = {
    if (rescued != null) {
      rescued.put(freeName(rescued, "_file_path"), url)
      values(width) = UTF8String.fromString(rescued.toString)
    }
    new GenericInternalRow(values)
  }

  private def keep(json: => String): Unit =
    if (fitting.rescuedColumn.isDefined) {
      if (rescued == null) rescued = Json.obj()
      val parent = path.init.map(_.toString).foldLeft(rescued) { (node, name) =>
        node.get(name) match {
          case child: ObjectNode => child
          case _ => node.putObject(freeName(node, name))
        }
      }
      parent.putRawValue(freeName(parent, path.last.toString), new RawValue(json))
    }

  /** A record can have one name twice. */
  private def freeName(node: ObjectNode, name: String): String =
    if (node.has(name)) Iterator.from(2).map(count => s"$name#$count").filterNot(node.has(_: String)).next() else name
}

private[filetide] object Leftovers {
  def quoted(text: String): String = TextNode.valueOf(text).toString
}
