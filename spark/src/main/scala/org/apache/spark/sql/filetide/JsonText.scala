package org.apache.spark.sql.filetide

import java.io.StringWriter
import java.nio.charset.Charset

import com.fasterxml.jackson.core.{JsonFactory, JsonParser, JsonProcessingException}
import org.apache.commons.io.IOUtils
import org.apache.hadoop.io.Text
import org.apache.spark.broadcast.Broadcast
import org.apache.spark.sql.catalyst.json.{CreateJacksonParser, JSONOptions}
import org.apache.spark.sql.execution.datasources.{CodecStreams, HadoopFileLinesReader, PartitionedFile}
import org.apache.spark.util.SerializableConfiguration

/** Cuts JSON files into records as Spark does: lines, or with `multiLine` the whole file. */
private[filetide] final class JsonText(val options: JSONOptions, conf: Broadcast[SerializableConfiguration])
    extends Serializable {

  @transient private lazy val factory: JsonFactory = options.buildJsonFactory()

  def records(range: PartitionedFile): Iterator[Text] =
    if (options.multiLine) {
      val stream = CodecStreams.createInputStream(conf.value.value, range.toPath)
      try Iterator.single(new Text(IOUtils.toByteArray(stream)))
      finally stream.close()
    } else TextInput.closedWithTask(new HadoopFileLinesReader(range, options.lineSeparatorInRead, conf.value.value))

  def parser(record: Text): JsonParser = options.encoding match {
    case Some(encoding) => CreateJacksonParser.text(encoding, factory, record)
    case None => CreateJacksonParser.text(factory, record)
  }

  def decode(record: Text): String =
    new String(record.getBytes, 0, record.getLength, Charset.forName(options.encoding.getOrElse("UTF-8")))

  /** Each well-formed value at the top of the file's records. */
  def values(file: Delivery): Iterator[String] = records(Piece.whole(file, conf.value.value)).flatMap { record =>
    val source = parser(record)
    try Iterator.continually(source.nextToken()).takeWhile(_ != null).map(_ => copy(source)).toVector
    catch { case _: JsonProcessingException => Nil }
    finally source.close()
  }

  /** The value at the parser, with its numbers spelled as they are. Leaves the parser at the value's last token. */
  def copy(source: JsonParser): String = {
    val text = new StringWriter
    val target = factory.createGenerator(text)
    var depth = 0
    do {
      val token = source.currentToken
      if (token.isNumeric && !source.isNaN) target.writeNumber(source.getText) else target.copyCurrentEvent(source)
      if (token.isStructStart) depth += 1
      if (token.isStructEnd) depth -= 1
    } while (depth > 0 && source.nextToken() != null)
    target.close()
    text.toString
  }
}
