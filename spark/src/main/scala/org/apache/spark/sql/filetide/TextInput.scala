package org.apache.spark.sql.filetide

import java.io.Closeable

import org.apache.spark.TaskContext

private[filetide] object TextInput {

  /** Has the task close `resource` when it ends, in case a failure leaves it open. */
  def closedWithTask[T <: Closeable](resource: T): T = {
    Option(TaskContext.get()).foreach(_.addTaskCompletionListener[Unit](_ => resource.close()))
    resource
  }
}
