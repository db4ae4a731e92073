package org.apache.spark.sql.filetide

import java.lang.ref.WeakReference

import org.apache.hadoop.fs.Path
import org.apache.spark.rdd.RDD
import org.apache.spark.sql.execution.streaming.Source
import org.apache.spark.sql.sources._
import org.apache.spark.sql.types.StructType
import org.apache.spark.sql.{Row, SQLContext}

/** `readStream.format("filetide")` and `CREATE TABLE ... USING filetide`.
  *
  * It is also a file format, because Spark offers `_metadata` only on the streams of those.
  */
final class FiletideProvider
    extends StreamSourceProvider
    with RelationProvider
    with SchemaRelationProvider
    with DataSourceRegister
    with ReadOnlyFormat {
  import FiletideProvider._

  override def shortName(): String = "filetide"

  override def sourceSchema(
      context: SQLContext,
      schema: Option[StructType],
      providerName: String,
      parameters: Map[String, String]
  ): (String, StructType) = {
    val resolved = resolve(context, schema, parameters)
    remember(parameters, resolved)
    (shortName(), resolved)
  }

  override def createSource(
      context: SQLContext,
      metadataPath: String,
      schema: Option[StructType],
      providerName: String,
      parameters: Map[String, String]
  ): Source = {
    val planned = recall(parameters).getOrElse(resolve(context, schema, parameters))
    new FiletideSource(context.sparkSession, parse(context, schema, parameters), planned, new Path(metadataPath))
  }

  override def createRelation(context: SQLContext, parameters: Map[String, String]): BaseRelation =
    new StreamOnlyTable(context, resolve(context, None, parameters))

  override def createRelation(
      context: SQLContext,
      parameters: Map[String, String],
      schema: StructType
  ): BaseRelation = {
    if (resolve(context, Some(schema), parameters).length > schema.length) {
      GivenOptions.refuse("the options ask for columns, such as _rescued_data, that the table lacks: list them in it")
    }
    new StreamOnlyTable(context, schema)
  }
}

private object FiletideProvider {

  /** The schema that each DataFrame was planned with, by the identity of its options.
    *
    * The saved schema can grow before a query starts, and rows of that one would lose their new fields in the old plan.
    */
  private var planned = List.empty[(WeakReference[AnyRef], StructType)]

  private def remember(parameters: AnyRef, schema: StructType): Unit = synchronized {
    planned = (new WeakReference(parameters), schema) :: planned.filter { case (key, _) => key.get != null }
  }

  private def recall(parameters: AnyRef): Option[StructType] = synchronized {
    planned.collectFirst { case (key, schema) if key.get eq parameters => schema }
  }

  private def parse(context: SQLContext, schema: Option[StructType], parameters: Map[String, String]) =
    new SourceOptions(parameters, context.sparkSession.sessionState.conf, hasGivenSchema = schema.isDefined)

  private def resolve(context: SQLContext, schema: Option[StructType], parameters: Map[String, String]): StructType =
    SourceSchema.resolve(new Reading(context.sparkSession, parse(context, schema, parameters)), schema)

  private final class StreamOnlyTable(override val sqlContext: SQLContext, override val schema: StructType)
      extends BaseRelation
      with TableScan {

    override def buildScan(): RDD[Row] =
      throw new FiletideException("a filetide table can be read only as a stream", "use readStream.table()")
  }
}
