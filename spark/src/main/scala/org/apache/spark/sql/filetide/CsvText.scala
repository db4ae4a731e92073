package org.apache.spark.sql.filetide

import java.io.{BufferedReader, Closeable, InputStreamReader}
import java.nio.charset.Charset

import com.univocity.parsers.csv.CsvParser
import org.apache.spark.broadcast.Broadcast
import org.apache.spark.sql.catalyst.csv.{CSVExprUtils, CSVInferSchema, CSVOptions}
import org.apache.spark.sql.execution.datasources.csv.CSVUtils
import org.apache.spark.sql.execution.datasources.{CodecStreams, HadoopFileLinesReader, PartitionedFile}
import org.apache.spark.sql.types.{DataType, NullType, StructField, StructType}
import org.apache.spark.util.SerializableConfiguration

/** The records of a piece of a CSV file, as tokens. */
private[filetide] final class CsvRecords(val tokens: Iterator[Array[String]], tokenizer: CsvParser, source: Closeable)
    extends Closeable {

  /** The text of the record that was last handed out. */
  def current: String = tokenizer.getContext.currentParsedContent.stripLineEnd

  override def close(): Unit = source.close()
}

/** Cuts CSV files into tokens with Spark's tokenizer and settings. */
private[filetide] final class CsvText(
    val options: CSVOptions,
    skipRows: Int,
    decimalComma: Boolean,
    conf: Broadcast[SerializableConfiguration]
) extends Serializable {
  private val ByteOrderMark = 0xfeff
  private val CommaNumber = """[+-]?\d*,\d+([eE][+-]?\d+)?""".r.pattern
  private val PointNumber = """[+-]?\d*\.[\d.,]+""".r.pattern

  /** Whether Spark's own reader knows all the options. */
  def isPlain: Boolean = skipRows == 0 && !decimalComma

  /** The names in the file's header; none if the options say that it has no header. */
  def header(file: Delivery): Option[Seq[String]] =
    if (!options.headerFlag) None
    else {
      // Spark takes a line of control characters for a blank one.
      val records = open(Piece.whole(file, conf.value.value), onLine = line => if (line.trim.isEmpty) requireText(line))
      val names =
        try records.tokens.take(1).flatMap(CSVUtils.makeSafeHeader(_, false, options)).toVector
        finally records.close()
      names.foreach(requireText)
      Some(names)
    }

  /** Any bytes parse as a header: a short file would then give no rows, and a long one would add columns for good. */
  private def requireText(inHeader: String): Unit =
    if (inHeader.exists(char => char < ' ' && !"\t\n\f\r".contains(char))) {
      val hint = "for UTF-16, set encoding and multiLine; a compressed file needs its ending; otherwise check sep"
      throw new Misfit(s"the header is not ${options.charset} text, as it has control characters (hint: $hint)")
    }

  /** The records after the header. */
  def rows(range: PartitionedFile): CsvRecords = {
    val records = TextInput.closedWithTask(open(range))
    if (options.headerFlag && range.start == 0 && records.tokens.hasNext) records.tokens.next()
    records
  }

  /** With `filetide.decimalPoint=,`, a number as Spark spells it. One with a point is ambiguous, and is spoilt. */
  def withDecimalPoint(token: String): String =
    if (!decimalComma || token == null) token
    else if (CommaNumber.matcher(token).matches) token.replace(',', '.')
    else if (PointNumber.matcher(token).matches) token.replace('.', '_')
    else token

  /** The file's columns. Those without a value, and all of them unless `inferTypes`, have the null type. */
  def columns(file: Delivery, inferTypes: Boolean): StructType = {
    val inference = new CSVInferSchema(options)
    val names = header(file)
    val records = rows(Piece.whole(file, conf.value.value))
    var types = Array.fill[DataType](names.fold(0)(_.size))(NullType)
    try {
      for (tokens <- records.tokens if inferTypes || names.isEmpty) {
        if (names.isEmpty) types = types.padTo(tokens.length, NullType)
        if (inferTypes) types = inference.inferRowType(types, tokens.map(withDecimalPoint))
      }
    } finally records.close()
    StructType(types.indices.map(index => StructField(names.fold(CsvText.unnamed(index))(_(index)), types(index))))
  }

  private def open(range: PartitionedFile, onLine: String => Unit = _ => ()): CsvRecords = {
    val tokenizer = new CsvParser(options.asParserSettings)
    val charset = Charset.forName(options.charset)
    if (options.multiLine) {
      val text = new BufferedReader(
        new InputStreamReader(CodecStreams.createInputStream(conf.value.value, range.toPath), charset)
      )
      text.mark(1)
      if (text.read() != ByteOrderMark) text.reset()
      for (_ <- 1 to skipRows) text.readLine()
      tokenizer.beginParsing(text)
      new CsvRecords(Iterator.continually(tokenizer.parseNext()).takeWhile(_ != null), tokenizer, text)
    } else {
      val reader = new HadoopFileLinesReader(range, options.lineSeparatorInRead, conf.value.value)
      // A file with rows to skip is never split.
      val lines = reader.drop(skipRows).map { bytes =>
        val line = new String(bytes.getBytes, 0, bytes.getLength, charset)
        onLine(line)
        line
      }
      new CsvRecords(CSVExprUtils.filterCommentAndEmpty(lines, options).map(tokenizer.parseLine), tokenizer, reader)
    }
  }
}

private[filetide] object CsvText {

  /** Spark's name for a column that no header names. */
  def unnamed(index: Int): String = s"_c$index"
}
