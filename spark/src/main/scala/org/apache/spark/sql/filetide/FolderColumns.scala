package org.apache.spark.sql.filetide

import org.apache.spark.sql.types.{StringType, StructField, StructType}
import org.apache.spark.unsafe.types.UTF8String

/** The partition columns: those of `fillable` that `cloudFiles.partitionColumns` lists, or else that a file's path has. */
private[filetide] final class FolderColumns(fillable: StructType, folder: String, options: SourceOptions) {
  private val casts = fillable.map(field => field -> Casts.orNull(StringType, field.dataType, options.zone.getId)).toMap

  def of(file: Delivery): Seq[StructField] = {
    val names = options.partitionColumns.getOrElse(FileColumns.folders(file, folder).map(_._1))
    fillable.filter(field => names.exists(_.equalsIgnoreCase(field.name)))
  }

  /** A file whose folder does not fit its column is parked. */
  def values(file: Delivery): Either[Report, Map[StructField, Any]] = {
    val innermostFirst = FileColumns.folders(file, folder).reverse
    val converted = for (field <- of(file)) yield {
      val text = innermostFirst.find(_._1.equalsIgnoreCase(field.name)).flatMap(_._2)
      (field, text, text.map(value => casts(field)(UTF8String.fromString(value))).orNull)
    }
    val misfit = converted.collectFirst { case (field, Some(text), null) =>
      Report(file.url, Report.Failed, s"the folder ${field.name}=$text does not fit the type ${field.dataType.sql}")
    }
    misfit.toLeft(converted.map { case (field, _, value) => field -> value }.toMap)
  }
}
