package org.apache.spark.sql.filetide

import java.io.CharConversionException

import scala.collection.mutable.ArrayBuffer
import scala.util.control.NonFatal

import com.fasterxml.jackson.core.JsonToken._
import com.fasterxml.jackson.core.{JsonParseException, JsonParser, JsonProcessingException}
import org.apache.hadoop.io.Text
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow
import org.apache.spark.sql.catalyst.json.JacksonParser
import org.apache.spark.sql.catalyst.util.{ArrayBasedMapData, GenericArrayData}
import org.apache.spark.sql.execution.datasources.PartitionedFile
import org.apache.spark.sql.types._
import org.apache.spark.unsafe.types.UTF8String

/** Walks JSON itself, to keep what does not fit, and leaves each single value to Spark's conversions. */
private[filetide] final class RescuingJsonReader(fitting: Fitting, text: JsonText) extends PieceReader {
  override def read(file: Delivery, range: PartitionedFile, leftovers: Leftovers): Rows =
    Rows(fitting.rowSchema, text.records(range).flatMap(new JsonWalk(fitting.columns, text, leftovers).rows))
}

private final class JsonWalk(columns: StructType, text: JsonText, leftovers: Leftovers) {

  /** Reads the value that starts at the parser's token, and leaves the parser at its last. */
  private type Converter = JsonParser => Any

  private val spark = new JacksonParser(columns, text.options, true, Nil)
  private val topFields = new Fields(columns)

  def rows(record: Text): Iterator[InternalRow] = {
    val found = new ArrayBuffer[InternalRow](1)
    def malformed(error: Exception) =
      leftovers.malformed(leftovers.newRow(), text.decode(record), s"invalid JSON: ${error.getMessage}").iterator

    try {
      val parser = text.parser(record)
      try {
        while (parser.nextToken() != null) {
          if (parser.currentToken != START_ARRAY) row(parser, record).foreach(found += _)
          else while (parser.nextToken() != END_ARRAY) row(parser, record).foreach(found += _)
        }
      } finally parser.close()
      found.iterator
    } catch {
      case error: JsonProcessingException => malformed(error)
      case error: CharConversionException => malformed(error)
    }
  }

  private def row(parser: JsonParser, record: Text): Option[InternalRow] = {
    if (parser.currentToken != START_OBJECT) throw new JsonParseException(parser, "a row must be an object")
    val values = leftovers.newRow()
    topFields.fill(parser, values)
    leftovers.finish(values, text.decode(record))
  }

  private final class Fields(struct: StructType) {
    private val converters = struct.fields.map(field => converter(field.dataType))
    private val indexes = new java.util.HashMap[String, Integer]
    for ((name, index) <- struct.fieldNames.zipWithIndex) indexes.put(name, index)

    def fill(parser: JsonParser, values: Array[Any]): Unit =
      while (parser.nextToken() == FIELD_NAME) {
        val name = parser.currentName
        val index = indexes.get(name)
        parser.nextToken()
        if (index == null || values(index) != null) {
          val json = text.copy(parser)
          leftovers.unknown(name, struct, json)
        } else values(index) = at(name, converters(index), parser)
      }
  }

  private def at(step: Any, convert: Converter, parser: JsonParser): Any =
    if (parser.currentToken == VALUE_NULL) null
    else {
      leftovers.enter(step)
      val value = convert(parser)
      leftovers.leave()
      value
    }

  private def misfit(parser: JsonParser): Any = leftovers.misfit(text.copy(parser))

  private def converter(dataType: DataType): Converter = dataType match {
    case struct: StructType => structConverter(struct)
    case array: ArrayType => arrayConverter(converter(array.elementType))
    case map: MapType => mapConverter(converter(map.valueType))
    case _: StringType =>
      parser => UTF8String.fromString(if (parser.currentToken.isScalarValue) parser.getText else text.copy(parser))
    case _ if dataType.typeName == "variant" => spark.makeConverter(dataType)
    case _ => scalarConverter(dataType)
  }

  private def structConverter(struct: StructType): Converter = {
    val fields = new Fields(struct)
    parser =>
      if (parser.currentToken != START_OBJECT) misfit(parser)
      else {
        val values = new Array[Any](struct.length)
        fields.fill(parser, values)
        new GenericInternalRow(values)
      }
  }

  private def arrayConverter(element: Converter): Converter = parser =>
    if (parser.currentToken != START_ARRAY) misfit(parser)
    else {
      val values = ArrayBuffer.empty[Any]
      while (parser.nextToken() != END_ARRAY) values += at(values.length, element, parser)
      new GenericArrayData(values.toArray)
    }

  private def mapConverter(value: Converter): Converter = parser =>
    if (parser.currentToken != START_OBJECT) misfit(parser)
    else {
      val keys = ArrayBuffer.empty[Any]
      val values = ArrayBuffer.empty[Any]
      while (parser.nextToken() == FIELD_NAME) {
        val key = parser.currentName
        parser.nextToken()
        keys += UTF8String.fromString(key)
        values += at(key, value, parser)
      }
      new ArrayBasedMapData(new GenericArrayData(keys.toArray), new GenericArrayData(values.toArray))
    }

  private def scalarConverter(dataType: DataType): Converter = {
    val convert = spark.makeConverter(dataType)
    // Jackson takes 128 to 255 for a byte, and wraps them round.
    val isByte = dataType == ByteType
    parser =>
      if (parser.currentToken.isStructStart) misfit(parser)
      else {
        // Jackson reads a string lazily. One that is malformed must fail here, and not count as a misfit.
        if (parser.currentToken == VALUE_STRING) parser.getText
        val value =
          try if (isByte && parser.getIntValue > Byte.MaxValue) null else convert(parser)
          catch { case NonFatal(_) => null }
        if (value == null) misfit(parser) else value
      }
  }
}
