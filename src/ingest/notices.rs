//! Turns a notice into evidence about the location's own keys.

use std::collections::HashMap;

use super::Location;
use crate::cache::{Inventory, Observations, Subtree};
use crate::model::notice::{Action, IN_TRANSIT, Notice, Order, Watched, Write};
use crate::model::rules::Evidence;
use crate::model::url::Provider;
use crate::model::{Result, Time};
use crate::provider::is_own;

/// The rest of a larger folder is left to its listing.
const MAX_FOLDER_FILES: usize = 200_000;
const MAX_FOLDER_PROBES: usize = 10_000;

/// What a notice's evidence shares.
struct Context {
    order: Order,
    time: Option<Time>,
}

impl Context {
    fn is_live(&self) -> bool {
        self.order == Order::Live
    }

    /// A file in transit has no key yet that could be looked at, so it must not wait there as a watch's files do.
    fn order_at(&self, target: &str) -> Order {
        if target.starts_with(IN_TRANSIT) { Order::Unknown } else { self.order.clone() }
    }

    /// For a key that the notice's sequencer does not belong to.
    fn removal(&self) -> Evidence {
        let order = if self.is_live() { Order::Live } else { Order::Unknown };
        Evidence::Notice { action: Action::Removed { tag: None }, order, time: self.time }
    }
}

impl Location {
    pub(super) fn add_notice(&self, notice: Notice, observations: &mut Observations) -> Result<()> {
        let Notice { action, account, bucket, key, order, time } = notice;
        let root = &self.config.root;
        let own_account = account.is_none_or(|name| root.provider != Provider::Azure || name == root.account());
        let context = Context { order, time };
        let concerns_location = match action {
            _ if bucket != root.bucket || !own_account => false,
            Action::Ignored { .. } => false,
            Action::FolderRemoved => self.add_folder_removal(&key, &context, observations)?,
            Action::Renamed { from } if key.ends_with('/') => {
                self.add_folder_rename(&from, &key, &context, observations)?
            }
            Action::Renamed { from } => self.add_rename(from, key, context, observations),
            action if self.holds(&key) => {
                observations.evidence.push((key, Evidence::Notice { action, order: context.order, time }));
                true
            }
            _ => {
                self.note_if_own(key);
                false
            }
        };
        observations.ignored += u64::from(!concerns_location);
        Ok(())
    }

    /// Puts a rename before each of a watch's looks that has found a file in transit.
    pub(super) fn claim_files_in_transit(&self, observations: &mut Observations) -> Result<()> {
        let mut in_transit = HashMap::new();
        Inventory::open(&self.cache.snapshot()?, self.id)?.scan(IN_TRANSIT, None, |key, entry| {
            let disks = entry.incoming.into_iter().filter_map(|incoming| incoming.file.disk);
            in_transit.extend(disks.map(|disk| (disk.inode, (key.to_owned(), disk))));
            Ok(true)
        })?;
        if in_transit.is_empty() {
            return Ok(());
        }
        for (key, evidence) in std::mem::take(&mut observations.evidence) {
            if let Evidence::Notice { action: Action::Watched(Watched { sighting: Some(seen), .. }), .. } = &evidence
                && let Some(look) = &seen.disk
                && let Some((from, disk)) = in_transit.remove(&look.file.inode)
                && look.file.is_same_inode(&disk)
            {
                observations.evidence.push((from.clone(), Evidence::MovedOut { key: from.clone(), time: None }));
                observations.evidence.push((key.clone(), Evidence::MovedIn { from, order: Order::Live }));
            }
            observations.evidence.push((key, evidence));
        }
        Ok(())
    }

    fn holds(&self, key: &str) -> bool {
        !key.is_empty() && key.starts_with(self.config.root.key_prefix()) && !is_own(key)
    }

    fn note_if_own(&self, key: String) {
        if is_own(&key) {
            let _nobody_may_be_listening = self.own_notices.send(key);
        }
    }

    /// The part of a folder that lies in the location. A folder above the root holds all of it.
    fn own_part(&self, folder: &str) -> Option<String> {
        let root = self.config.root.key_prefix();
        if !folder.is_empty() && root.starts_with(folder) {
            return Some(root.to_owned());
        }
        self.holds(folder).then(|| folder.to_owned())
    }

    /// Answers whether either name is the location's.
    fn add_rename(&self, from: String, to: String, context: Context, observations: &mut Observations) -> bool {
        let (leaves, enters) = (self.holds(&from), self.holds(&to));
        let evidence = &mut observations.evidence;
        if leaves && enters {
            evidence.push((from.clone(), Evidence::MovedOut { key: from.clone(), time: context.time }));
        }
        if leaves {
            evidence.push((from.clone(), context.removal()));
        }
        if !enters {
            self.note_if_own(to);
            return leaves;
        }
        evidence.push((to.clone(), Evidence::MovedIn { from, order: context.order_at(&to) }));
        if !context.is_live() {
            // The notice has no version, so the store is asked. A watch looks for itself.
            let action = Action::Written(Write::default());
            evidence.push((to, Evidence::Notice { action, order: context.order, time: context.time }));
        }
        true
    }

    fn add_folder_rename(
        &self,
        from: &str,
        to: &str,
        context: &Context,
        observations: &mut Observations,
    ) -> Result<bool> {
        observations.gap |= from.is_empty();
        let target = self.own_part(to);
        if let Some(source) = self.own_part(from).filter(|_| target.is_some()) {
            let order = if context.is_live() { context.order_at(to) } else { Order::Unknown };
            for key in self.keys_below(&source, MAX_FOLDER_FILES)?.0 {
                let renamed = format!("{to}{}", &key[from.len()..]);
                if self.holds(&renamed) {
                    observations
                        .evidence
                        .push((key.clone(), Evidence::MovedOut { key: key.clone(), time: context.time }));
                    observations.evidence.push((renamed, Evidence::MovedIn { from: key, order: order.clone() }));
                }
            }
        }
        // A watch walks the folder itself.
        if let Some(prefix) = target.clone().filter(|_| !context.is_live()) {
            let renamed_from = (format!("{from}{}", &prefix[to.len()..]), context.time.unwrap_or(self.now()));
            observations.subtrees.push(Subtree { prefix, renamed_from: Some(renamed_from) });
        }
        Ok(self.add_folder_removal(from, context, observations)? || target.is_some())
    }

    /// A folder's files send no notices when it goes. Each gets one here, since a file of the same name may come
    /// before the folder has been listed, and would pass for an overwrite.
    fn add_folder_removal(&self, folder: &str, context: &Context, observations: &mut Observations) -> Result<bool> {
        let Some(prefix) = self.own_part(folder) else { return Ok(false) };
        let most = if context.is_live() { MAX_FOLDER_FILES } else { MAX_FOLDER_PROBES };
        let (keys, complete) = self.keys_below(&prefix, most)?;
        observations.evidence.extend(keys.into_iter().map(|key| (key, context.removal())));
        if !context.is_live() || !complete {
            observations.subtrees.push(Subtree { prefix, renamed_from: None });
        }
        Ok(true)
    }

    /// Up to `most` of the keys that hold a file or are about to, and whether those are all.
    fn keys_below(&self, prefix: &str, most: usize) -> Result<(Vec<String>, bool)> {
        let mut keys = Vec::new();
        let complete = Inventory::open(&self.cache.snapshot()?, self.id)?.scan(prefix, None, |key, entry| {
            if !entry.is_tombstone() || !entry.incoming.is_empty() {
                keys.push(key.to_owned());
            }
            Ok(keys.len() < most)
        })?;
        Ok((keys, complete))
    }
}
