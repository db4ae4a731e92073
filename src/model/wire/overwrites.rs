//! The values of `allow_overwrites`.

use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::openapi::RefOr;
use utoipa::openapi::schema::{ObjectBuilder, OneOfBuilder, Schema, Type};
use utoipa::{PartialSchema, ToSchema};

/// What a consumer does with an overwritten file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overwrites {
    /// Left unset: it is parked until someone chooses.
    #[default]
    Park,
    /// `false`: it is passed over and counted.
    PassOver,
    /// `true`: it is delivered, with `replaces`.
    Replace,
    /// `"as_new"`: it is delivered as a new file.
    AsNew,
}

const AS_NEW: &str = "as_new";
const CHOICES: &str = "allow_overwrites is true, false or \"as_new\", or is left unset";

impl FromStr for Overwrites {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Overwrites, &'static str> {
        match text.trim().to_ascii_lowercase().replace('-', "_").as_str() {
            "" | "unset" => Ok(Overwrites::Park),
            "false" => Ok(Overwrites::PassOver),
            "true" => Ok(Overwrites::Replace),
            AS_NEW => Ok(Overwrites::AsNew),
            _ => Err("use true, false, as_new or unset"),
        }
    }
}

impl Serialize for Overwrites {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Overwrites::Park => serializer.serialize_none(),
            Overwrites::PassOver => serializer.serialize_bool(false),
            Overwrites::Replace => serializer.serialize_bool(true),
            Overwrites::AsNew => serializer.serialize_str(AS_NEW),
        }
    }
}

impl<'de> Deserialize<'de> for Overwrites {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Overwrites, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::Null => Ok(Overwrites::Park),
            serde_json::Value::Bool(false) => Ok(Overwrites::PassOver),
            serde_json::Value::Bool(true) => Ok(Overwrites::Replace),
            serde_json::Value::String(word) if word == AS_NEW => Ok(Overwrites::AsNew),
            _ => Err(serde::de::Error::custom(CHOICES)),
        }
    }
}

impl PartialSchema for Overwrites {
    fn schema() -> RefOr<Schema> {
        let of_type = |kind| ObjectBuilder::new().schema_type(kind);
        let description = "An overwritten file is parked (null), passed over (false), delivered with `replaces` (true) \
                           or delivered as a new file (\"as_new\").";
        OneOfBuilder::new()
            .item(of_type(Type::Null))
            .item(of_type(Type::Boolean))
            .item(of_type(Type::String).enum_values(Some([AS_NEW])))
            .description(Some(description))
            .into()
    }
}

impl ToSchema for Overwrites {}
