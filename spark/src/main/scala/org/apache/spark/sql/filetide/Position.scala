package org.apache.spark.sql.filetide

import scala.annotation.tailrec
import scala.concurrent.duration._

import org.slf4j.LoggerFactory

/** Keeps the journal and the service's stream in step.
  *
  * A batch is committed to the service only after Spark has finished with its entry. Leases are not renewed: one query
  * owns the stream, and asks for a batch by its id.
  */
private[filetide] final class Position(
    stream: ServiceStream,
    options: SourceOptions,
    journal: Journal,
    earlierReports: BatchName => Seq[Report]
) {
  import Position._

  private var status = stream.define(options.streamOptions)
  private var forgotten = new Forgotten(journal.forgotten)
  private var link: Option[Link] = None
  private var isDraining = false

  def folder: String = status.folder

  /** Makes this an available-now run, which ends with the files that were there when it first met the service. */
  def stopAtHead(): Unit = isDraining = true

  /** The entry up to `mostBatches` beyond `start`, which Spark has finished with; None if nothing is new. */
  def advance(start: Option[SourceOffset], mostBatches: Int): Option[Entry] = {
    val finished = start.fold(0L)(_.entry)
    // Spark itself commits a batch only once there is a later one, which would leave each run's last in the backlog.
    if (link.exists(_.entry == finished)) commitThrough(finished) else link = Some(reconnect(start))

    @tailrec def extend(last: Option[Entry], left: Int): Option[Entry] =
      if (left == 0) last
      else {
        following(link.get, waits = isDraining && last.isEmpty) match {
          case Found(batch) => extend(Some(record(batch)), left - 1)
          case NothingNew => last
          case Astray if last.isDefined => last
          case Astray =>
            link = Some(reconnect(start))
            extend(None, left)
        }
      }

    extend(None, mostBatches)
  }

  def entries(start: Option[SourceOffset], end: SourceOffset): Seq[Entry] =
    (start.fold(0L)(_.entry) + 1 to end.entry).map(entryUpTo(end, _))

  /** Commits the batches up to that entry. Those that the service has lost are left to `reconnect`. */
  def commitThrough(number: Long): Unit =
    for (current <- link) {
      val (due, later) = current.uncommitted.partition(_ <= number)
      due.flatMap(journal.entry).foreach(commit)
      link = Some(current.copy(uncommitted = later))
    }

  private def following(current: Link, waits: Boolean): Step = {
    val wanted = current.batch.id + 1
    def continuing(batch: Batch) = if (batch.previous == current.batch) Found(batch) else Astray

    // It is asked for by id first, since a driver that died may have planned it, or an answer been lost.
    @tailrec def ask(): Step = stream.batch(wanted) match {
      case Some(batch) => continuing(batch)
      case None =>
        stream.next(if (waits) DrainingWait else IdleWait, Some(current.head).filter(_ => isDraining)) match {
          case Some(Offer(Some(batch), _)) if batch.name.id > wanted =>
            stream.batch(wanted).fold[Step](throw outdated())(continuing)
          case Some(Offer(Some(batch), _)) => continuing(batch)
          case Some(Offer(None, true)) if waits && !isBehind(current) => ask()
          case Some(Offer(None, true)) if waits => Astray
          case Some(Offer(None, _)) => NothingNew
          case None => Astray
        }
    }

    ask()
  }

  /** True after a restore that took away the last batch, or its commit. */
  private def isBehind(current: Link): Boolean = {
    if (Thread.interrupted()) throw new InterruptedException
    current.batch != BatchName.BeforeFirst && !find(current.batch).exists(_.isCommitted)
  }

  private def record(batch: Batch): Entry = {
    val current = link.get
    val entry = journal.append(current.entry + 1, current.origin, batch.name, forgotten.unseen(batch.files))
    link = Some(
      current.copy(entry = entry.number, batch = batch.name, uncommitted = current.uncommitted :+ entry.number)
    )
    entry
  }

  /** Finds the last batch that both sides know. Whatever the journal has after it, a restore has undone. */
  private def reconnect(start: Option[SourceOffset]): Link = {
    status = stream.define(options.streamOptions)
    val newest = start.filter(_.entry > 0).map(offset => entryUpTo(offset, offset.entry))
    val origin = newest.fold(newOrigin())(entry => continued(entry.origin))
    val backwards = Iterator.iterate(newest)(_.flatMap(entry => journal.entry(entry.number - 1)))
    val history = backwards.takeWhile(_.isDefined).map(_.get).buffered

    val undone = Vector.newBuilder[Entry]
    while (history.hasNext && !isInService(history.head)) undone += history.next()
    val shared = history.headOption.fold(BatchName.BeforeFirst)(_.batch)
    remember(undone.result(), isComplete = history.hasNext || undone.result().lastOption.forall(_.number == 1))

    val oldestOpen = (status.inFlight + Long.MaxValue).min
    history.takeWhile(_.batch.id >= oldestOpen).toVector.reverse.foreach(commit)
    // A head from before a restore may lie beyond the service's.
    val head = link.fold(status.head)(earlier => math.min(earlier.head, status.head))
    Link(origin, newest.fold(0L)(_.number), shared, head, uncommitted = Vector.empty)
  }

  private def remember(undone: Seq[Entry], isComplete: Boolean): Unit =
    if (undone.nonEmpty) {
      if (!isComplete) throw tooOld()
      val inSink = undone.flatMap { entry =>
        val reported = journal.reports(entry.number).map(_.url).toSet
        entry.files.filterNot(file => reported(file.url))
      }
      log.warn(s"stream ${stream.name} was restored: it will offer ${inSink.size} files again, which are passed over")
      journal.addForgotten(inSink)
      forgotten = new Forgotten(journal.forgotten)
    }

  private def newOrigin(): Origin = {
    if (status.lastBatch > status.inFlight.size) {
      throw new FiletideException(
        s"the checkpoint is new, but stream ${stream.name} has already delivered files, which this query would never see",
        "go back to the stream's checkpoint, or set filetide.stream to a new name to read everything again"
      )
    }
    Origin(stream.name, status.id, status.folder, status.takesExistingFiles && status.committedFiles == 0)
  }

  private def continued(origin: Origin): Origin = {
    val isSameStream = origin.id == status.id
    val canTakeItsPlace = origin.isRebuildable && status.takesExistingFiles && status.lastBatch == status.inFlight.size
    if (origin.name != stream.name || !(isSameStream || canTakeItsPlace)) throw anotherStream()
    origin.copy(id = status.id, folder = status.folder)
  }

  private def entryUpTo(end: SourceOffset, number: Long): Entry = {
    val entry = journal.entry(number).getOrElse(adopt(end, number))
    if (entry.origin.name != stream.name) throw anotherStream()
    entry
  }

  /** Writes the entry for a batch that filetide 0.1 planned, with the reports that its executors made. */
  private def adopt(end: SourceOffset, number: Long): Entry = {
    if (end.streamId != status.id) throw anotherStream()
    if (end.entry != end.batch.id || find(end.batch).isEmpty) throw tooOld()
    val batch = stream.batch(number).getOrElse(throw tooOld())
    val origin = Origin(stream.name, status.id, status.folder, isRebuildable = false)
    journal.append(number, origin, batch.name, batch.files, earlierReports(batch.name))
  }

  private def isInService(entry: Entry): Boolean =
    entry.origin.id == status.id && entry.batch.id <= status.lastBatch &&
      stream.batch(entry.batch.id).getOrElse(throw outdated()).name == entry.batch

  private def find(name: BatchName): Option[Batch] = stream.batch(name.id).filter(_.name == name)

  @tailrec private def commit(entry: Entry): Unit = find(entry.batch).filterNot(_.isCommitted) match {
    case Some(batch) => if (!stream.commit(batch, journal.reports(entry.number))) commit(entry)
    case None => ()
  }

  private def anotherStream() = new FiletideException(
    s"the checkpoint does not belong to stream ${stream.name}: it was written for another one, or the stream was " +
      "deleted or the service rebuilt since",
    StartOver
  )

  private def outdated() = new FiletideException(
    s"stream ${stream.name} has gone far past the checkpoint, which is an old copy",
    StartOver
  )

  private def tooOld() = new FiletideException(
    s"stream ${stream.name} was restored from a backup that is older than the files that the checkpoint knows",
    StartOver
  )
}

private[filetide] object Position {
  private val log = LoggerFactory.getLogger(classOf[Position])

  // Long enough to spare the service Spark's polling, short enough not to hold up a query's other sources or its stop.
  private val IdleWait = 250.millis
  private val DrainingWait = 1.second
  private val StartOver =
    "start a new checkpoint with a new filetide.stream; `filetide stream import` marks the files that you already have"

  /** The journal's last entry, and the service's batch that the next one must follow. They differ after a restore. */
  private final case class Link(origin: Origin, entry: Long, batch: BatchName, head: Long, uncommitted: Vector[Long])

  private sealed trait Step
  private final case class Found(batch: Batch) extends Step
  private case object NothingNew extends Step

  /** The service does not go on from the link: it was restored, or a commit is missing. */
  private case object Astray extends Step
}
