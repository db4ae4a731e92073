package org.apache.spark.sql.filetide

import org.apache.spark.sql.execution.datasources.binaryfile.BinaryFileFormat
import org.apache.spark.sql.execution.datasources.{FileFormat => SparkFormat}
import org.apache.spark.sql.types.{StringType, StructType}
import org.apache.spark.util.Utils

/** A value of `cloudFiles.format`, and the class of Spark's that reads it. */
private[filetide] sealed abstract class Format(val name: String, className: String, ifAbsent: String = "")
    extends Serializable {

  def fixedSchema: Option[StructType] = None

  def hasFixedSchema: Boolean = fixedSchema.isDefined

  /** Text that Spark parses into columns. */
  def isParsedText: Boolean = Seq(Format.JsonText, Format.Csv, Format.Xml).contains(this)

  def isText: Boolean = isParsedText || this == Format.Text

  /** Found by name, since Avro and XML are not in every Spark. */
  def sparkFormat(): SparkFormat =
    try Utils.classForName[SparkFormat](s"org.apache.spark.sql.$className").getConstructor().newInstance()
    catch {
      case error: ClassNotFoundException =>
        throw new FiletideException(s"this Spark cannot read $name", ifAbsent, error)
    }
}

private[filetide] object Format {
  case object JsonText extends Format("json", "execution.datasources.json.JsonFileFormat")
  case object Csv extends Format("csv", "execution.datasources.csv.CSVFileFormat")
  case object Parquet extends Format("parquet", "execution.datasources.parquet.ParquetFileFormat")
  case object Orc extends Format("orc", "execution.datasources.orc.OrcFileFormat")
  case object Avro extends Format("avro", "avro.AvroFileFormat", "add the spark-avro package of your Spark version")
  case object Xml extends Format("xml", "execution.datasources.xml.XmlFileFormat", "XML needs Spark 4")

  case object Text extends Format("text", "execution.datasources.text.TextFileFormat") {
    override def fixedSchema: Option[StructType] = Some(new StructType().add("value", StringType))
  }

  case object Binary extends Format("binaryFile", "execution.datasources.binaryfile.BinaryFileFormat") {
    override def fixedSchema: Option[StructType] = Some(BinaryFileFormat.schema)
  }

  val All: Seq[Format] = Seq(JsonText, Csv, Parquet, Orc, Avro, Xml, Text, Binary)
}
