package org.apache.spark.sql.filetide

import com.fasterxml.jackson.core.util.JsonParserDelegate
import com.fasterxml.jackson.core.{JsonFactory, JsonParser, JsonProcessingException, JsonToken}
import org.apache.spark.broadcast.Broadcast
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.json.{JSONOptions, JacksonParser}
import org.apache.spark.sql.catalyst.util.BadRecordException
import org.apache.spark.sql.execution.datasources.PartitionedFile
import org.apache.spark.sql.execution.datasources.json.JsonDataSource
import org.apache.spark.sql.sources.Filter
import org.apache.spark.sql.types.StructType
import org.apache.spark.unsafe.types.UTF8String
import org.apache.spark.util.SerializableConfiguration

/** Spark's JSON reader, except that it reads every value of a record. Spark drops all but the first of `{...}{...}`. */
private[filetide] final class PlainJsonReader(
    required: StructType,
    filters: Seq[Filter],
    options: JSONOptions,
    conf: Broadcast[SerializableConfiguration]
) extends PieceReader {

  override def read(file: Delivery, range: PartitionedFile, leftovers: Leftovers): Rows = {
    val parsed = StructType(required.filterNot(_.name == options.columnNameOfCorruptRecord))
    val parser = new EveryValueParser(parsed, options, filters)
    Rows(required, JsonDataSource(options).readFile(conf.value.value, range, parser, required))
  }
}

private final class EveryValueParser(columns: StructType, settings: JSONOptions, pushed: Seq[Filter])
    extends JacksonParser(columns, settings, true, pushed) {

  override def parse[T](
      record: T,
      createParser: (JsonFactory, T) => JsonParser,
      recordLiteral: T => UTF8String
  ): Iterable[InternalRow] = {
    var source: KeptOpen = null
    val shared = (factory: JsonFactory, _: T) => {
      if (source == null) source = new KeptOpen(createParser(factory, record))
      source
    }
    try {
      val first = super.parse(record, shared, recordLiteral)
      if (!source.hasAnotherValue) first
      else {
        val rows = Vector.newBuilder[InternalRow] ++= first
        do rows ++= super.parse(record, shared, recordLiteral) while (source.hasAnotherValue)
        rows.result()
      }
    } catch {
      case error: JsonProcessingException =>
        throw BadRecordException(() => recordLiteral(record), () => Array.empty, error)
    } finally if (source != null) source.release()
  }
}

/** Outlives Spark's `close`, and can look one token ahead. */
private final class KeptOpen(source: JsonParser) extends JsonParserDelegate(source) {
  private var hasLookedAhead = false

  def hasAnotherValue: Boolean = {
    // A pushed filter makes Spark leave a row half read.
    while (!source.getParsingContext.inRoot) source.nextToken()
    hasLookedAhead = source.nextToken() != null
    hasLookedAhead
  }

  override def nextToken(): JsonToken =
    if (hasLookedAhead) {
      hasLookedAhead = false
      source.currentToken
    } else source.nextToken()

  override def close(): Unit = ()

  def release(): Unit = source.close()
}
