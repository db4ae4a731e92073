package org.apache.spark.sql.filetide

import scala.util.control.NonFatal

import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.csv.UnivocityParser
import org.apache.spark.sql.execution.datasources.PartitionedFile
import org.apache.spark.sql.filetide.GivenOptions.lower
import org.apache.spark.sql.types.FractionalType

/** Reads CSV with Spark's own reader where that loses nothing, and otherwise with its tokenizer and conversions.
  *
  * @param plain
  *   Spark's reader, which goes by position; None if unknown columns and misfits must be seen
  * @param enforcesSchema
  *   whether the user set Spark's option of that name, and so wants its treatment of headers
  */
private[filetide] final class CsvReader(
    fitting: Fitting,
    text: CsvText,
    plain: Option[PieceReader],
    hasGivenSchema: Boolean,
    enforcesSchema: Boolean
) extends PieceReader {
  private val columns = fitting.columns

  override def read(file: Delivery, range: PartitionedFile, leftovers: Leftovers): Rows = {
    val header = text.header(file)
    val named = header.filter(goesByName)
    if (named.isEmpty && !enforcesSchema) header.foreach(requireInPlace)
    plain match {
      case Some(reader) if named.isEmpty && text.isPlain => reader.read(file, range, leftovers)
      case _ => Rows(fitting.rowSchema, rows(text.rows(range), named.getOrElse(columns.fieldNames.toSeq), leftovers))
    }
  }

  /** A header that is plainly about the schema's columns decides where values go. Another is passed over, as in Spark. */
  private def goesByName(header: Seq[String]): Boolean = {
    val inFile = header.map(lower)
    val inSchema = columns.map(field => lower(field.name))
    if (enforcesSchema || inFile == inSchema) false
    else if (!hasGivenSchema) true
    else if (plain.isEmpty) inFile.exists(inSchema.contains)
    else inFile.forall(fitting.taken) || inSchema.forall(inFile.contains)
  }

  /** By position a moved column would fill another, and by name a renamed one would be dropped. */
  private def requireInPlace(header: Seq[String]): Unit = {
    val inFile = header.map(lower)
    val inSchema = columns.map(field => lower(field.name))
    for {
      moved <- inSchema.indices.find(at => inFile.contains(inSchema(at)) && inFile.indexOf(inSchema(at)) != at)
      lacking <- columns.find(field => !inFile.contains(lower(field.name)))
    } {
      val cause = s"has `${columns(moved).name}` in another place than the schema, and lacks `${lacking.name}`"
      val hint = "set rescuedDataColumn to go by name, or enforceSchema to go by position"
      throw new Misfit(s"the header $cause (hint: $hint)")
    }
  }

  private def rows(records: CsvRecords, names: Seq[String], leftovers: Leftovers): Iterator[InternalRow] = {
    val spark = new UnivocityParser(columns, text.options)
    val converters = columns.fields.map { field =>
      val convert = spark.makeConverter(field.name, field.dataType, true)
      if (field.dataType.isInstanceOf[FractionalType]) convert.compose(text.withDecimalPoint) else convert
    }
    val targets = names.map(name => columns.indexWhere(_.name.equalsIgnoreCase(name))).toArray

    // With neither a header nor a given schema, more values are more columns. Otherwise the row is at fault.
    val mayGrow = !text.options.headerFlag && !hasGivenSchema

    def misfit(name: String, token: String): Any = {
      leftovers.enter(name)
      try leftovers.misfit(Leftovers.quoted(token))
      finally leftovers.leave()
    }

    def place(token: String, position: Int, values: Array[Any]): Unit =
      if (position >= targets.length) {
        val name = CsvText.unnamed(position)
        if (mayGrow) leftovers.unknown(name, columns, Leftovers.quoted(token)) else misfit(name, token)
      } else if (targets(position) < 0) {
        leftovers.unknown(names(position), columns, Leftovers.quoted(token))
      } else {
        val target = targets(position)
        values(target) =
          try converters(target)(token)
          catch { case NonFatal(_) => misfit(columns(target).name, token) }
      }

    records.tokens.flatMap { tokens =>
      val values = leftovers.newRow()
      var position = 0
      while (position < tokens.length) {
        val token = tokens(position)
        if (token != null && token != text.options.nullValue) place(token, position, values)
        position += 1
      }
      if (tokens.length >= targets.length || mayGrow) leftovers.finish(values, records.current)
      else leftovers.malformed(values, records.current, s"a row has ${tokens.length} of ${targets.length} values")
    }
  }
}
