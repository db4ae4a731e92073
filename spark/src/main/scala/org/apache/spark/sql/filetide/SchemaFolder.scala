package org.apache.spark.sql.filetide

import java.io.File

import org.apache.hadoop.conf.Configuration
import org.apache.spark.sql.types.{DataType, StructType}

/** What a query keeps at `cloudFiles.schemaLocation`. */
private[filetide] final class SchemaFolder(location: String, conf: Configuration) {
  private lazy val files = new SmallFiles(Store.path(location.stripSuffix("/") + "/_filetide", conf), conf)

  /** Each saved schema adds to those before it, so the first type that a column had is kept. */
  def columns: StructType =
    files.readAll("schemas").map(DataType.fromJson(_).asInstanceOf[StructType]).foldLeft(new StructType)(Schemas.extend)

  def addColumns(schema: StructType): Unit =
    if (Schemas.extend(columns, schema) != columns) {
      files.create(f"schemas/${files.list("schemas").size}%06d-${Digest.of(schema.json)}.json", schema.json)
    }

  /** The reports that the executors of filetide 0.1 left here. */
  def reports(batch: BatchName): Seq[Report] =
    files.readAll(s"reports/${Digest.of(s"${batch.history}/${batch.id}")}").map(Json.parse).map(Report.fromJson)

  /** Whatever is written under the source would come back as new files. */
  def requireOutside(folder: String): Unit =
    if (comparable(location).startsWith(comparable(folder))) {
      GivenOptions.refuse(
        s"cloudFiles.schemaLocation $location is under the source path $folder: put it outside, or it would be read as data"
      )
    }

  private def comparable(url: String): String = {
    val uri = Store.path(url, conf).toUri
    val path = if (uri.getScheme == "file") new File(uri.getPath).getCanonicalPath else uri.getPath
    s"${uri.getAuthority}${path.stripSuffix("/")}/"
  }
}
