package org.apache.spark.sql.filetide

/** The deliveries that are in the sink, and that a restored service will offer again.
  *
  * The service finds those files anew, so their `discovered_at` differs, and only URL and version can be compared.
  */
private[filetide] final class Forgotten(deliveries: Seq[Delivery]) {
  private type Content = (String, String)

  private val byContent = deliveries.groupBy(file => content(file.identity)).withDefaultValue(Nil)
  private val successors = deliveries.flatMap(file => file.replaced.map(content(_) -> file.identity)).toMap

  /** The files that the sink lacks, each naming what it replaces as the sink knows it. */
  def unseen(offered: Seq[Delivery]): Seq[Delivery] =
    for (file <- offered if !byContent(content(file.identity)).exists(isRepeat(file, _)))
      yield file.copy(replaced = file.replaced.map(inSink(_, Set.empty)))

  private def isRepeat(file: Delivery, known: Delivery): Boolean = {
    // The same bytes written again later have the same ETag, and are a new file.
    val knownSince = math.max(known.modifiedAt.toEpochMilli, known.discoveredAt.toEpochMilli)
    val isSameWrite = file.modifiedAt.toEpochMilli <= knownSince + Store.TimeSlackMillis
    val isReplay = file.replaces && file.replaced.fold(!known.replaces)(_ == file.identity)
    isSameWrite && !isReplay
  }

  /** Follows the replacements that the service forgot, to the delivery whose rows the sink has now. */
  private def inSink(replaced: Identity, passed: Set[Content]): Identity = {
    val visited = passed + content(replaced)
    successors.get(content(replaced)).filterNot(successor => visited(content(successor))) match {
      case Some(successor) => inSink(successor, visited)
      case None => byContent(content(replaced)).headOption.fold(replaced)(_.identity)
    }
  }

  private def content(identity: Identity): Content = (identity.url, identity.version)
}
