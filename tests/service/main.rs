//! The real SDKs and the real binary against the project's own loopback servers, in one test program.

mod cloud;
mod harness;

mod access;
mod cleanup;
mod cleanup_faults;
mod commands;
mod conformance;
mod connections;
mod console;
mod cursors;
mod damage;
mod data_lake;
mod folders;
mod growth;
mod kills;
mod limits;
mod listing_faults;
mod loading;
mod notices;
mod operations;
mod queues;
mod reconciler;
mod secrets;
mod sight;
mod simulation;
mod stored;
mod streams;
mod triggers;
mod versions;
mod writers;
