package org.apache.spark.sql.filetide

import java.io.StringWriter

import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{BoundReference, Cast, EvalMode, GenericInternalRow}
import org.apache.spark.sql.catalyst.json.{JSONOptions, JacksonGenerator}
import org.apache.spark.sql.catalyst.util.{ArrayBasedMapData, ArrayData, GenericArrayData, MapData}
import org.apache.spark.sql.execution.datasources.PartitionedFile
import org.apache.spark.sql.types._

/** Has Spark read a file by the file's own schema, and fits those rows to the source's. */
private[filetide] final class TypedReader(fitting: Fitting, asInFile: PieceReader, json: JSONOptions)
    extends PieceReader {
  override def read(file: Delivery, range: PartitionedFile, leftovers: Leftovers): Rows = {
    val found = asInFile.read(file, range, leftovers)
    val fit = new TypedFit(json, leftovers)
    val fill = fit.fields(found.schema, fitting.columns)
    val render = fit.renderer(found.schema)
    val rows = found.iterator.flatMap { row =>
      val values = leftovers.newRow()
      fill(row, values)
      leftovers.finish(values, render(row))
    }
    Rows(fitting.rowSchema, rows)
  }
}

private final class TypedFit(json: JSONOptions, leftovers: Leftovers) {

  /** Takes a value that is not null. */
  private type Converter = Any => Any

  def fields(from: StructType, to: StructType): (InternalRow, Array[Any]) => Unit = {
    val steps = from.fields.zipWithIndex.map { case (field, index) =>
      // Of two names that differ only in case, the first has the column.
      val isFirst = from.indexWhere(_.name.equalsIgnoreCase(field.name)) == index
      val target = if (isFirst) to.indexWhere(_.name.equalsIgnoreCase(field.name)) else -1
      if (target < 0) {
        val render = renderer(field.dataType)
        (value: Any, _: Array[Any]) => leftovers.unknown(field.name, to, render(value))
      } else {
        val convert = converter(field.dataType, to(target).dataType)
        (value: Any, values: Array[Any]) => values(target) = at(field.name, convert, value)
      }
    }
    val types = from.fields.map(_.dataType)
    (row, values) =>
      for (index <- steps.indices if !row.isNullAt(index)) steps(index)(row.get(index, types(index)), values)
  }

  /** Writes a value as JSON. Spark writes only containers, so it goes into an array whose brackets are cut off. */
  def renderer(dataType: DataType): Any => String = {
    val text = new StringWriter
    lazy val generator = new JacksonGenerator(ArrayType(dataType), text, json)
    value => {
      text.getBuffer.setLength(0)
      generator.write(new GenericArrayData(Array[Any](value)))
      generator.flush()
      text.toString.trim.drop(1).dropRight(1)
    }
  }

  private def at(step: Any, convert: Converter, value: Any): Any =
    if (value == null) null
    else {
      leftovers.enter(step)
      try convert(value)
      finally leftovers.leave()
    }

  private def converter(from: DataType, to: DataType): Converter = (from, to) match {
    case _ if from == to => identity
    case (source: StructType, target: StructType) =>
      val fill = fields(source, target)
      value => {
        val values = new Array[Any](target.length)
        fill(value.asInstanceOf[InternalRow], values)
        new GenericInternalRow(values)
      }
    case (source: ArrayType, target: ArrayType) =>
      val convertAll = elements(source.elementType, target.elementType)
      value => convertAll(value.asInstanceOf[ArrayData])
    case (source: MapType, target: MapType) if source.keyType == target.keyType =>
      val convertAll = elements(source.valueType, target.valueType)
      value => {
        val map = value.asInstanceOf[MapData]
        new ArrayBasedMapData(map.keyArray(), convertAll(map.valueArray()))
      }
    case _ =>
      val convert = losslessCast(from, to)
      val render = renderer(from)
      value => convert(value).getOrElse(leftovers.misfit(render(value)))
  }

  private def elements(from: DataType, to: DataType): ArrayData => ArrayData = {
    val convert = converter(from, to)
    array =>
      new GenericArrayData(Array.tabulate[Any](array.numElements()) { index =>
        if (array.isNullAt(index)) null else at(index, convert, array.get(index, from))
      })
  }

  /** A value changes its type only if the way back gives the same value. */
  private def losslessCast(from: DataType, to: DataType): Any => Option[Any] = {
    def isTime(dataType: DataType) = Seq(DateType, TimestampType, TimestampNTZType).contains(dataType)
    def isNumber(dataType: DataType) = dataType.isInstanceOf[NumericType]
    val areAlike = (isNumber(from) && isNumber(to)) || (isTime(from) && isTime(to))
    val becomesText = to == StringType && (isNumber(from) || isTime(from) || from == BooleanType)
    if (areAlike || becomesText) {
      val there = Casts.orNull(from, to, json.zoneId.getId)
      val back = Casts.orNull(to, from, json.zoneId.getId)
      value => Option(there(value)).filter(back(_) == value)
    } else _ => None
  }
}

private[filetide] object Casts {

  /** Spark's `try_cast`. */
  def orNull(from: DataType, to: DataType, zone: String): Any => Any = {
    val cast = Cast(BoundReference(0, from, nullable = true), to, Some(zone), EvalMode.TRY)
    value => cast.eval(InternalRow(value))
  }
}
