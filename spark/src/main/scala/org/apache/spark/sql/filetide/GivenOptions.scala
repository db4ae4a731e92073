package org.apache.spark.sql.filetide

import java.util.Locale

import scala.collection.mutable

import org.apache.commons.text.similarity.LevenshteinDistance

/** Hands out a query's options by name, in any case, and knows which were never asked for. */
private[filetide] final class GivenOptions(options: Map[String, String]) {
  import GivenOptions._

  private val asked = mutable.LinkedHashSet.empty[String]

  /** One option under any of its names. `convert` throws an `IllegalArgumentException` that says what it expected. */
  def get[T](names: String*)(convert: String => T): Option[T] = {
    asked ++= names
    val values = for {
      name <- names
      (key, text) <- options if key.equalsIgnoreCase(name)
    } yield {
      try convert(text)
      catch {
        case error: IllegalArgumentException => refuse(s"the option $name cannot be '$text': ${error.getMessage}")
      }
    }
    if (values.distinct.size > 1) refuse(s"the options ${names.mkString(" and ")} contradict each other")
    values.headOption
  }

  def text(names: String*): Option[String] = get(names: _*)(identity)

  def boolean(names: String*): Option[Boolean] = get(names: _*) { text =>
    if (!Set("true", "false")(lower(text))) refuse("expected true or false")
    text.toBoolean
  }

  def number(least: Int, names: String*): Option[Int] = get(names: _*) { text =>
    if (!text.matches("""\d{1,9}""") || text.toInt < least) refuse(s"expected a whole number of $least or more")
    text.toInt
  }

  def choice(name: String, choices: String*): Option[String] = get(name) { text =>
    choices.find(_.equalsIgnoreCase(text)).getOrElse(refuse(s"filetide supports ${choices.mkString(", ")}"))
  }

  /** The rest of the names that start with `prefix`. */
  def namesAfter(prefix: String): Seq[String] =
    options.keys.filter(key => lower(key).startsWith(lower(prefix))).map(_.drop(prefix.length)).toSeq

  /** The options that were not asked for. One that is plainly meant for this source is an error. */
  def rest: Map[String, String] = {
    val unasked = options.filter { case (key, _) => !asked.exists(_.equalsIgnoreCase(key)) }
    for (key <- unasked.keys) {
      val isOurs = Prefixes.exists(lower(key).startsWith)
      val unprefixed = asked.find(name => Prefixes.exists(prefix => lower(name) == prefix + lower(key)))
      if (isOurs || unprefixed.isDefined) {
        val near = unprefixed.orElse(asked.find(name => Typos.apply(lower(name), lower(key)) >= 0))
        val advice = near.fold("remove it; docs/databricks.md lists the options")(name => s"did you mean $name?")
        refuse(s"filetide cannot honour the option $key: $advice")
      }
    }
    unasked
  }
}

private[filetide] object GivenOptions {
  private val Prefixes = Seq("cloudfiles.", "filetide.")
  private val Typos = new LevenshteinDistance(3)

  def lower(text: String): String = text.toLowerCase(Locale.ROOT)

  def refuse(message: String): Nothing = throw new IllegalArgumentException(message)
}
