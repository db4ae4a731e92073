import org.apache.spark.sql.{DataFrame, SparkSession}

/** Stops dead after its second batch's rows are out, until it is killed.
 *
 * Arguments: the source path, and a folder for the checkpoint and the output.
 */
object DyingDriver {
  def main(arguments: Array[String]): Unit = {
    val Array(path, folder) = arguments

    def write(rows: DataFrame, batchId: Long): Unit = {
      rows.write.mode("overwrite").parquet(s"$folder/out/batch=$batchId")
      if (batchId == 1) {
        println("stuck")
        Thread.currentThread().join()
      }
    }

    SparkSession
      .builder()
      .getOrCreate()
      .readStream
      .format("filetide")
      .option("filetide.stream", "sales")
      .option("cloudFiles.format", "json")
      .option("cloudFiles.maxFilesPerTrigger", 2)
      .schema("id int")
      .load(path)
      .writeStream
      .option("checkpointLocation", s"$folder/checkpoint")
      .foreachBatch(write _)
      .start()
      .awaitTermination()
  }
}
