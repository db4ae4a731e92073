package org.apache.spark.sql.filetide

import java.io.{FileNotFoundException, IOException}
import java.nio.charset.StandardCharsets.UTF_8
import java.util.UUID

import org.apache.commons.io.IOUtils
import org.apache.hadoop.conf.Configuration
import org.apache.hadoop.fs.Path

/** Small text files below a folder. Each is written once and appears whole, which needs no locking on any store. */
private[filetide] final class SmallFiles(root: Path, conf: Configuration) {
  private val fileSystem = root.getFileSystem(conf)

  def read(name: String): Option[String] =
    try {
      val stream = fileSystem.open(new Path(root, name))
      try Some(IOUtils.toString(stream, UTF_8))
      finally stream.close()
    } catch { case _: FileNotFoundException => None }

  /** The names in a folder, sorted. */
  def list(folder: String): Seq[String] =
    try fileSystem.listStatus(new Path(root, folder)).map(_.getPath.getName).filterNot(_.startsWith(".")).sorted.toSeq
    catch { case _: FileNotFoundException => Nil }

  def readAll(folder: String): Seq[String] = list(folder).flatMap(name => read(s"$folder/$name"))

  def create(name: String, content: String): Unit = {
    val target = new Path(root, name)
    val draft = new Path(target.getParent, s".${UUID.randomUUID}.tmp")
    val stream = fileSystem.create(draft)
    try stream.write(content.getBytes(UTF_8))
    finally stream.close()
    if (!fileSystem.rename(draft, target)) throw new IOException(s"cannot rename $draft to $target")
  }

  /** False if there was no such file. */
  def delete(name: String): Boolean = fileSystem.delete(new Path(root, name), false)
}
