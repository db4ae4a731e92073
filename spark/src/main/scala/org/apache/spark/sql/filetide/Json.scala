package org.apache.spark.sql.filetide

import com.fasterxml.jackson.databind.node.ObjectNode
import com.fasterxml.jackson.databind.{JsonNode, ObjectMapper}

/** The little of Jackson, which Spark ships, that the service's answers and the checkpoint need. */
private[filetide] object Json {
  private val mapper = new ObjectMapper()

  def parse(text: String): JsonNode = mapper.readTree(text)

  /** Fields whose value is `None` are left out. */
  def obj(fields: (String, Any)*): ObjectNode = {
    val result = mapper.createObjectNode()
    for ((name, value) <- fields if value != None) result.replace(name, node(value))
    result
  }

  def items(array: JsonNode): Vector[JsonNode] = Vector.tabulate(array.size)(array.get(_: Int))

  def optional(parent: JsonNode, name: String): Option[JsonNode] = Option(parent.get(name)).filterNot(_.isNull)

  private def node(value: Any): JsonNode = value match {
    case Some(present) => node(present)
    case ready: JsonNode => ready
    case items: Seq[_] => items.foldLeft(mapper.createArrayNode())((array, item) => array.add(node(item)))
    case scalar => mapper.valueToTree[JsonNode](scalar)
  }
}
