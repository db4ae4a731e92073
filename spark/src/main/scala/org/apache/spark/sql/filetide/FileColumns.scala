package org.apache.spark.sql.filetide

import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.catalog.ExternalCatalogUtils.{DEFAULT_PARTITION_NAME, unescapePathName}
import org.apache.spark.sql.catalyst.util.DateTimeUtils
import org.apache.spark.sql.types._
import org.apache.spark.unsafe.types.UTF8String

/** The columns whose value comes from a file's name or its delivery, and not from its content. */
private[filetide] object FileColumns {
  private val File = StructField("_source_file", StringType)
  private val Version = StructField("_source_version", StringType)
  val Replaces: StructField = StructField("_source_replaces", BooleanType)
  private val DeliveryId = StructField("_source_delivery", StringType)
  private val ReplacedId = StructField("_source_replaced", StringType)
  val Metadata: StructField = StructField(
    "_metadata",
    new StructType()
      .add("file_path", StringType)
      .add("file_name", StringType)
      .add("file_size", LongType)
      .add("file_modification_time", TimestampType)
  )

  private val values: Map[StructField, Delivery => Any] = Map(
    File -> (file => text(file.url)),
    Version -> (file => text(file.version)),
    Replaces -> (file => file.replaces),
    DeliveryId -> (file => text(file.identity.digest)),
    ReplacedId -> (file => file.replaced.map(replaced => text(replaced.digest)).orNull),
    Metadata -> { file =>
      val name = file.url.substring(file.url.lastIndexOf('/') + 1)
      InternalRow(text(file.url), text(name), file.size, DateTimeUtils.instantToMicros(file.modifiedAt))
    }
  )

  def askedFor(options: SourceOptions): Seq[StructField] = {
    val source = if (options.addsSourceColumns) Seq(File, Version, Replaces) else Nil
    val replacing = if (options.onReplace.contains(SourceOptions.Replace)) Seq(DeliveryId, ReplacedId) else Nil
    val metadata = if (options.addsMetadataColumn) Seq(Metadata) else Nil
    source ++ replacing ++ metadata
  }

  /** A column describes the file only if it has that name and that very type. */
  def describing(schema: StructType): Seq[StructField] = schema.filter(field => values.contains(plain(field)))

  def value(field: StructField, file: Delivery): Any = values(plain(field))(file)

  /** The `name=value` folders between the stream's folder and the file. An empty value is null. */
  def folders(file: Delivery, streamFolder: String): Seq[(String, Option[String])] = {
    val depth = segments(streamFolder.stripSuffix("/")).length
    for (segment <- segments(file.url).drop(depth).dropRight(1) if segment.indexOf('=') > 0) yield {
      val (name, value) = segment.span(_ != '=')
      unescapePathName(name) -> Some(unescapePathName(value.drop(1))).filterNot(Set("", DEFAULT_PARTITION_NAME))
    }
  }

  /** The names below the bucket. One of Azure's spellings has the container among them. */
  private def segments(url: String): Seq[String] = url.split("/", -1).toSeq.drop(if (url.startsWith("https:")) 4 else 3)

  private def plain(field: StructField) = StructField(field.name, field.dataType)

  private def text(value: String) = UTF8String.fromString(value)
}
