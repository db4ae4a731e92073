package org.apache.spark.sql.filetide

/** Stops a query. The hint says what to do about it. */
class FiletideException(detail: String, hint: String, cause: Throwable = null)
    extends RuntimeException(s"$detail (hint: $hint)", cause)
