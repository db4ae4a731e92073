package org.apache.spark.sql.filetide

import scala.collection.mutable

import org.apache.hadoop.fs.Path
import org.apache.spark.sql.catalyst.InternalRow
import org.apache.spark.sql.catalyst.expressions.{
  And,
  AttributeReference,
  BoundReference,
  Expression,
  Literal,
  Predicate
}
import org.apache.spark.sql.execution.datasources._
import org.apache.spark.sql.types.{StructField, StructType}

/** The files of one micro-batch, as a relation that Spark scans.
  *
  * Spark builds a scan's reader and then lists its files, just before it runs the job. Only then are the columns and the
  * filters known, so that is when the files are checked. The list holds the good ones, and the others are reported.
  */
private[filetide] final class MicroBatch(
    val reading: Reading,
    schema: StructType,
    folder: String,
    entries: Seq[Entry],
    journal: Journal
) extends FileIndex {
  import reading.options

  private val readers = new Readers(reading, schema)
  private val verdicts = new Verdicts(reading, schema, entries, journal)
  private val files = entries.flatMap(_.files)
  private val folders = new FolderColumns(readers.fillable, folder, options)
  private val describing = readers.describing.filterNot(_.name == FileColumns.Metadata.name)

  private var request: Option[Request] = None
  private val staged = mutable.Buffer.empty[StagedRows]

  /** Spark can prune by the columns that every file has as a constant. */
  override val partitionSchema: StructType = {
    val inEveryPath = files.map(folders.of).distinct.reduceOption(_.intersect(_)).getOrElse(Nil)
    StructType(inEveryPath ++ describing)
  }

  private val hasOnlyPartitionConstants =
    describing == readers.describing && files.forall(folders.of(_).forall(partitionSchema.contains))

  def relation: HadoopFsRelation = {
    val format = BatchFormat(this, allowsNestedPruning = hasOnlyPartitionConstants && readers.allowsNestedPruning)
    HadoopFsRelation(this, partitionSchema, schema, None, format, reading.readerOptions())(reading.spark)
  }

  /** The layout of each file that is still to be read, or why it cannot be. Empty files have no rows to give. */
  private lazy val layouts: Seq[(Delivery, Either[Report, Layout])] = {
    val wanted = verdicts.admitted().filter(file => file.size > 0 || options.format == Format.Binary)
    val inFiles =
      if (readers.needsFileSchemas) new Inference(reading).schemasOf(wanted).map(_.map(Option(_)))
      else wanted.map(_ => Right(None))
    wanted.zip(inFiles).map { case (file, inFile) => file -> inFile.map(Layout(folders.of(file), _)) }
  }

  /** Whether Spark's columnar reader feeds the query with nothing staged. After a failure it does not. */
  lazy val isDirect: Boolean = {
    def needsNoFitting = hasOnlyPartitionConstants && layouts.flatMap(_._2.toOption).distinct.forall(readers.conforms)
    options.prefersDirect && !verdicts.wasAttempted && needsNoFitting
  }

  def expectScan(next: Request): Unit = synchronized { request = Some(next) }

  /** Frees the staged rows. */
  def release(): Unit = synchronized {
    staged.foreach(_.unpersist(blocking = false))
    staged.clear()
  }

  override def listFiles(partitionFilters: Seq[Expression], dataFilters: Seq[Expression]): Seq[PartitionDirectory] =
    synchronized {
      val isWanted = pruning(partitionFilters)
      val described = layouts.map { case (file, layout) => (file, layout, constants(file)) }
      val misnamed = described.flatMap(_._3.left.toOption)
      val wanted = described.collect {
        case (file, layout, Right(values)) if isWanted(partitionValues(values)) =>
          layout.map(Candidate(file, _, values))
      }
      val candidates = wanted.flatMap(_.toOption).filterNot(candidate => verdicts.isReported(candidate.file))
      val scan = if (isDirect) direct else stage(candidates)

      verdicts.record(misnamed ++ wanted.flatMap(_.left.toOption) ++ scan.reports, marksAttempt = isDirect)
      val good = candidates.filterNot(candidate => verdicts.isReported(candidate.file))
      if (options.stopsOnNewColumns) {
        Evolution.stopIfGrown(reading, schema, good.filter(candidate => scan.hasNewColumns(candidate.file)))
      }
      verdicts.handOut(good.map(_.file))
      for (candidate <- good) yield {
        val status = Store.status(candidate.file, reading.hadoopConf)
        val listed = FileStatusWithMetadata(status, Map(Passage.Key -> scan.passage(candidate.file)))
        PartitionDirectory(partitionValues(candidate.constants), Seq(listed))
      }
    }

  override def rootPaths: Seq[Path] = Seq(Store.path(folder, reading.hadoopConf))

  override def inputFiles: Array[String] = files.map(_.url).toArray

  override def refresh(): Unit = ()

  override def sizeInBytes: Long = files.map(_.size).sum

  /** Versions and footers were checked along with the layouts. */
  private def direct: Scan = Scan(Nil, Set.empty, new Passage.Direct(_, reading.sharedConf))

  private def stage(candidates: Seq[Candidate]): Scan = {
    val asked =
      request.getOrElse(throw new IllegalStateException("Spark listed a batch's files before it built a reader"))
    val distinct = candidates.map(_.layout).distinct.toVector
    val recipes = distinct.map { layout =>
      Recipe(readers.readerFor(layout, asked), readers.fitting(layout), constantsSchema(layout))
    }
    val splitting = new Splitting(reading, candidates.map(_.file))
    val ranges = candidates.flatMap(candidate => splitting.ranges(candidate.file).map(candidate -> _))
    val pieces = ranges.toVector.zipWithIndex.map { case ((candidate, (start, length)), index) =>
      val values = InternalRow.fromSeq(constantsSchema(candidate.layout).map(candidate.constants))
      Piece(index, candidate.file, start, length, distinct.indexOf(candidate.layout), values)
    }
    val output = StructType(asked.required ++ partitionSchema)
    val rows =
      new StagedRows(reading.spark.sparkContext, pieces, recipes, output, reading.sharedConf, options.readsContent)
    staged += rows

    // A batch's files never change, so one that overfilled the executors' disks would stop the query for good.
    val room = options.maxStagedBytes.getOrElse(MicroBatch.StagedBytesPerCore * reading.parallelism)
    val findings = rows.stage(splitting.tasks(pieces), keepsRows = pieces.map(_.length).sum <= room)
    val piecesOf = pieces.groupBy(_.file)
    Scan(
      reports = findings.flatMap(_.result.left.toOption),
      hasNewColumns = findings.filter(_.result.contains(true)).map(_.file).toSet,
      passage = file => new Passage.Staged(rows, piecesOf(file))
    )
  }

  private def constantsSchema(layout: Layout) = StructType(layout.folderColumns ++ readers.describing)

  private def constants(file: Delivery): Either[Report, Map[StructField, Any]] =
    folders.values(file).map(_ ++ readers.describing.map(field => field -> FileColumns.value(field, file)))

  private def partitionValues(constants: Map[StructField, Any]) = InternalRow.fromSeq(partitionSchema.map(constants))

  /** Spark leaves these filters wholly to the index. */
  private def pruning(filters: Seq[Expression]): InternalRow => Boolean = {
    val bound = filters.foldLeft[Expression](Literal(true))(And).transform { case column: AttributeReference =>
      val index = partitionSchema.indexWhere(_.name.equalsIgnoreCase(column.name))
      BoundReference(index, partitionSchema(index).dataType, nullable = true)
    }
    val predicate = Predicate.createInterpreted(bound)
    predicate.initialize(0)
    predicate.eval
  }
}

private[filetide] object MicroBatch {
  private val StagedBytesPerCore = 2L << 30
}

/** A file that a scan is about to read. */
private[filetide] final case class Candidate(file: Delivery, layout: Layout, constants: Map[StructField, Any])

/** What checking a scan's files showed, and how the rows of each good one are had. */
private final case class Scan(reports: Seq[Report], hasNewColumns: Set[Delivery], passage: Delivery => Passage)
