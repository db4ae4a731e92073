//! filetide tells any program which files have arrived in S3, Azure Storage, Google Cloud Storage or a folder.
//!
//! Programs use [`Client`], with the types in [`wire`]. The other modules make up the service, and may change.

pub mod client;
pub mod model;

#[doc(hidden)]
pub mod cache;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod ingest;
#[doc(hidden)]
pub mod process;
#[doc(hidden)]
pub mod provider;
#[doc(hidden)]
pub mod server;
#[doc(hidden)]
pub mod service;
#[doc(hidden)]
pub mod stream;
#[doc(hidden)]
pub mod trigger;

pub use client::Client;
pub use model::{Code, Error, Result, wire};
