package org.apache.spark.sql.filetide

import org.apache.spark.sql.catalyst.parser.{CatalystSqlParser, ParseException}
import org.apache.spark.sql.catalyst.util.CharVarcharUtils
import org.apache.spark.sql.filetide.GivenOptions.refuse
import org.apache.spark.sql.types._

/** One item of `cloudFiles.schemaHints`, such as `user.age int`. */
private[filetide] final case class Hint(path: List[String], hinted: DataType) {

  /** The hinted column takes the hint's type, and exists even if no file has it yet. */
  def applyTo(schema: StructType): StructType = applyAt(path, schema).asInstanceOf[StructType]

  private def applyAt(rest: List[String], found: DataType): DataType = (rest, found) match {
    case (Nil, _) => hinted
    case ("element" :: below, array: ArrayType) => ArrayType(applyAt(below, array.elementType))
    case ("key" :: below, map: MapType) => MapType(applyAt(below, map.keyType), map.valueType)
    case ("value" :: below, map: MapType) => MapType(map.keyType, applyAt(below, map.valueType))
    case (name :: below, struct: StructType) if Schemas.find(struct, name).isDefined =>
      StructType(struct.map { field =>
        if (field.name.equalsIgnoreCase(name)) field.copy(dataType = applyAt(below, field.dataType)) else field
      })
    case (name :: below, struct: StructType) => struct.add(name, applyAt(below, NullType))
    case (name :: below, _) => new StructType().add(name, applyAt(below, NullType))
  }
}

private[filetide] object Hint {
  private val NameAndType = """(?s)\s*((?:`[^`]*`|[^\s`])+)\s+(.+)""".r

  def parseAll(text: String): Seq[Hint] = items(text).filter(_.trim.nonEmpty).map {
    case item @ NameAndType(name, dataType) =>
      try {
        val parsed = CharVarcharUtils.replaceCharVarcharWithString(CatalystSqlParser.parseDataType(dataType))
        Hint(CatalystSqlParser.parseMultipartIdentifier(name).toList, parsed)
      } catch { case error: ParseException => refuse(s"cannot read '${item.trim}': ${error.getMessage.trim}") }
    case item => refuse(s"expected a name and a type, such as `user.age int`, not '${item.trim}'")
  }

  /** Splits at the commas that are outside brackets and backticks. */
  private def items(text: String): Seq[String] = {
    var depth = 0
    var isQuoted = false
    val commas = text.indices.filter { index =>
      val character = text(index)
      if (character == '`') isQuoted = !isQuoted
      if (!isQuoted && "<(".indexOf(character.toInt) >= 0) depth += 1
      if (!isQuoted && ">)".indexOf(character.toInt) >= 0) depth -= 1
      character == ',' && depth == 0 && !isQuoted
    }
    (-1 +: commas).zip(commas :+ text.length).map { case (before, after) => text.substring(before + 1, after) }
  }
}
