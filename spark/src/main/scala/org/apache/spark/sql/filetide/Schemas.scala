package org.apache.spark.sql.filetide

import org.apache.spark.sql.types._

/** How schemas are combined. Names are compared without regard to case, as Spark's tables do. */
private[filetide] object Schemas {

  def find(struct: StructType, name: String): Option[StructField] = struct.find(_.name.equalsIgnoreCase(name))

  def without(struct: StructType, names: Seq[String]): StructType =
    StructType(struct.filterNot(field => names.exists(_.equalsIgnoreCase(field.name))))

  /** `known`, whose types never change, plus the fields at any depth that only `found` has. */
  def extend(known: StructType, found: StructType): StructType = merge(known, found)((kept, _) => kept)

  /** A schema that holds the values of both. */
  def widen(one: StructType, other: StructType): StructType = merge(one, other)(wider)

  /** Columns in which only nulls were seen become strings. */
  def settled(struct: StructType): StructType =
    StructType(struct.map(field => StructField(field.name, settledType(field.dataType))))

  /** Whether the fields that both have are of one type. */
  def agree(known: StructType, found: StructType): Boolean =
    merge(known, found)((_, other) => other) == extend(known, found)

  /** The names, such as `user.age`, of the fields that `grown` adds to `known`. */
  def added(known: DataType, grown: DataType): Seq[String] = (known, grown) match {
    case (before: StructType, after: StructType) =>
      after.flatMap { field =>
        find(before, field.name).fold(Seq(field.name))(old =>
          added(old.dataType, field.dataType).map(s"${field.name}." + _)
        )
      }
    case (before: ArrayType, after: ArrayType) => added(before.elementType, after.elementType)
    case (before: MapType, after: MapType) => added(before.valueType, after.valueType)
    case _ => Nil
  }

  /** `one` with the fields that only `other` has. `choose` gives the type where the two differ in kind. */
  def merge(one: StructType, other: StructType)(choose: (DataType, DataType) => DataType): StructType = {
    def mergeTypes(left: DataType, right: DataType): DataType = (left, right) match {
      case (l: StructType, r: StructType) => merge(l, r)(choose)
      case (l: ArrayType, r: ArrayType) => l.copy(elementType = mergeTypes(l.elementType, r.elementType))
      case (l: MapType, r: MapType) if l.keyType == r.keyType =>
        l.copy(valueType = mergeTypes(l.valueType, r.valueType))
      case _ => if (left == right) left else choose(left, right)
    }

    other.foldLeft(one) { (merged, field) =>
      merged.indexWhere(_.name.equalsIgnoreCase(field.name)) match {
        case -1 => merged.add(field.copy(dataType = withoutTwins(field.dataType)))
        case index =>
          val old = merged(index)
          StructType(merged.fields.updated(index, old.copy(dataType = mergeTypes(old.dataType, field.dataType))))
      }
    }
  }

  /** Of the fields whose names differ only in case, keeps the first. */
  private def withoutTwins(dataType: DataType): DataType = dataType match {
    case struct: StructType => extend(new StructType, struct)
    case array: ArrayType => array.copy(elementType = withoutTwins(array.elementType))
    case other => other
  }

  private def wider(one: DataType, other: DataType): DataType = (one, other) match {
    case (NullType, _) => other
    case (_, NullType) => one
    case (_: IntegralType, _: IntegralType) => LongType
    case (left: DecimalType, right: DecimalType) =>
      val scale = math.max(left.scale, right.scale)
      DecimalType.bounded(math.max(left.precision - left.scale, right.precision - right.scale) + scale, scale)
    case (_: NumericType, _: NumericType) => DoubleType
    case (DateType, TimestampType) | (TimestampType, DateType) => TimestampType
    case _ => StringType
  }

  private def settledType(dataType: DataType): DataType = dataType match {
    case NullType => StringType
    case struct: StructType => settled(struct)
    case array: ArrayType => ArrayType(settledType(array.elementType))
    case map: MapType => MapType(map.keyType, settledType(map.valueType))
    case other => other
  }
}
