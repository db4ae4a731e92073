package org.apache.spark.sql.filetide

import org.apache.spark.sql.types.StructType

/** The modes `addNewColumns` and `failOnNewColumns`. */
private[filetide] object Evolution {

  /** Returns if the files add nothing after all, as with an empty object. What they hold is then rescued. */
  def stopIfGrown(reading: Reading, schema: StructType, files: Seq[Candidate]): Unit =
    if (files.nonEmpty) {
      val inference = new Inference(reading)
      val inFiles = files.flatMap(_.layout.inFile).distinct
      val grown =
        if (inFiles.isEmpty) inference.grown(schema, files.map(_.file))
        else inference.grow(schema, inFiles.reduce(Schemas.widen))
      val added = Schemas.added(schema, grown)
      if (added.nonEmpty) stop(reading, grown, s"the files have new fields in: ${added.mkString(", ")}")
    }

  private def stop(reading: Reading, grown: StructType, detail: String): Nothing =
    if (reading.options.evolution == SourceOptions.FailOnNewColumns) {
      val hint = "add them to the schema or to cloudFiles.schemaHints, or change cloudFiles.schemaEvolutionMode"
      throw new FiletideException(detail, hint)
    } else {
      val added = SourceSchema.addedColumns(reading.options).fieldNames.toSeq
      reading.schemaFolder.foreach(_.addColumns(Schemas.without(grown, added)))
      throw new FiletideException(detail, "the schema now has them; call load() again and restart the query")
    }
}
