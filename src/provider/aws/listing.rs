//! One page of a bucket's listing. The SDK makes the call; its XML parser would take half of a listing's time.

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_sdk_s3::config::interceptors::BeforeDeserializationInterceptorContextMut;
use aws_sdk_s3::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_s3::error::BoxError;
use aws_sdk_s3::primitives::SdkBody;
use aws_sdk_s3::types::EncodingType;
use bytes::Bytes;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::explain;
use super::store::S3;
use crate::model::Time;
use crate::model::notice::{Sighting, bare_etag};
use crate::provider::Page;
use crate::provider::notices::aws::form_decode;

/// Keeps the body of a successful answer, and lets the SDK read an empty listing. Its deadlines and retries still apply.
#[derive(Clone, Debug, Default)]
struct KeptBody(Arc<Mutex<Vec<Bytes>>>);

impl Intercept for KeptBody {
    fn name(&self) -> &'static str {
        "KeptBody"
    }

    fn modify_before_deserialization(
        &self,
        context: &mut BeforeDeserializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let (response, chunks) = (context.response_mut(), self.0.clone());
        chunks.lock().clear();
        if response.status().is_success() {
            let keep = move |chunk| {
                let mut chunks = chunks.lock();
                chunks.push(chunk);
                Bytes::from(if chunks.len() == 1 { "<ListBucketResult/>" } else { "" })
            };
            let body = response.take_body().map_frame(move |frame| frame.map_data(&keep));
            *response.body_mut() = SdkBody::from_body_1_x(body);
        }
        Ok(())
    }
}

impl S3 {
    pub(super) async fn page(
        &self,
        prefix: &str,
        after: Option<&str>,
        token: Option<String>,
    ) -> Result<(Page, Option<String>)> {
        // Without URL encoding, control characters in a key do not survive the XML.
        let request =
            self.client.list_objects_v2().bucket(&self.bucket).prefix(prefix).encoding_type(EncodingType::Url);
        let request =
            request.set_start_after(after.filter(|_| token.is_none()).map(Into::into)).set_continuation_token(token);
        let body = KeptBody::default();
        let answer = request.customize().interceptor(body.clone()).send().await;
        answer.map_err(|error| explain(error, "s3:ListBucket", &self.url(prefix)))?;
        let xml = body.0.lock().concat();
        parse(&xml).with_context(|| format!("the listing of {} cannot be read", self.url(prefix)))
    }
}

/// Anything but a whole listing is an error, since keys that are left out would count as deleted.
fn parse(xml: &[u8]) -> Result<(Page, Option<String>)> {
    let mut reader = Reader::from_str(str::from_utf8(xml)?);
    let root = next_child(&mut reader)?;
    ensure!(root.is_some_and(|root| root.local_name().as_ref() == b"ListBucketResult"), "it is not a listing");
    let (mut page, mut encoded, mut truncated, mut token) = (Page::default(), false, false, None);
    while let Some(element) = next_child(&mut reader)? {
        match element.local_name().as_ref() {
            b"Contents" => page.rows.push(object(&mut reader)?),
            b"EncodingType" => encoded = text(&mut reader, &element)? == "url",
            b"IsTruncated" => truncated = text(&mut reader, &element)?.trim().parse()?,
            b"NextContinuationToken" => token = Some(text(&mut reader, &element)?.into_owned()),
            _ => _ = reader.read_to_end(element.name())?,
        }
    }
    for (key, _) in page.rows.iter_mut().filter(|(key, _)| encoded && key.contains(['%', '+'])) {
        *key = form_decode(key).map_err(|cause| anyhow!(cause))?;
    }
    ensure!(!truncated || token.is_some(), "it is truncated and does not say where to go on");
    Ok((page, token.filter(|_| truncated)))
}

fn object(reader: &mut Reader<&[u8]>) -> Result<(String, Option<Sighting>)> {
    let (mut key, mut version, mut size, mut modified_at) = (None, String::new(), 0, Time::default());
    while let Some(element) = next_child(reader)? {
        match element.local_name().as_ref() {
            b"Key" => key = Some(text(reader, &element)?.into_owned()),
            b"ETag" => version = bare_etag(&text(reader, &element)?),
            b"Size" => size = text(reader, &element)?.trim().parse()?,
            b"LastModified" => modified_at = text(reader, &element)?.parse().map_err(|cause: String| anyhow!(cause))?,
            _ => _ = reader.read_to_end(element.name())?,
        }
    }
    Ok((key.context("an object has no key")?, Some(Sighting::finished(version, size, modified_at))))
}

/// The next element that has content, or `None` at the end of the one that is open.
fn next_child<'a>(reader: &mut Reader<&'a [u8]>) -> Result<Option<BytesStart<'a>>> {
    loop {
        match reader.read_event()? {
            Event::Start(element) => return Ok(Some(element)),
            Event::End(_) => return Ok(None),
            Event::Eof => bail!("it ends early"),
            _ => {}
        }
    }
}

fn text<'a>(reader: &mut Reader<&'a [u8]>, element: &BytesStart) -> Result<Cow<'a, str>> {
    let raw = reader.read_text(element.name())?.decode()?;
    ensure!(!raw.contains('<'), "a value holds markup");
    Ok(if raw.contains('&') { quick_xml::escape::unescape(&raw)?.into_owned().into() } else { raw })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LISTING: &str = r#"<?xml version="1.0"?>
        <ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/"><Prefix/><IsTruncated>true</IsTruncated>
        <Contents><Key> a&amp;b+%2B </Key><Owner><Key>no</Key></Owner><ETag>&#34;1f&quot;</ETag><Size>7</Size>
        <LastModified>1970-01-01T00:00:01.000Z</LastModified></Contents>
        <NextContinuationToken>t</NextContinuationToken><EncodingType>url</EncodingType></ListBucketResult>"#;

    #[test]
    fn keys_are_decoded_only_if_the_listing_says_that_they_are_encoded() {
        for (xml, key) in [(LISTING.to_owned(), " a&b + "), (LISTING.replace(">url<", "><"), " a&b+%2B ")] {
            let (page, token) = parse(xml.as_bytes()).unwrap();
            assert_eq!(page.rows, [(key.to_owned(), Some(Sighting::finished("1f".into(), 7, Time(1000))))]);
            assert_eq!(token.as_deref(), Some("t"));
        }
    }

    #[test]
    fn a_listing_that_is_cut_short_or_is_something_else_is_an_error() {
        assert!((0..LISTING.len()).all(|length| parse(&LISTING.as_bytes()[..length]).is_err()));
        assert!(parse(b"<Error><Code>InternalError</Code></Error>").is_err());
        assert!(parse(LISTING.replace("NextContinuationToken", "Other").as_bytes()).is_err());
    }
}
