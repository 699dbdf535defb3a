//! Plans from the cache alone, and never takes part of a model for the whole.

use std::collections::BTreeMap;
use std::fs;

use serde::Deserialize;

use crate::cache::Cache;
use crate::listing::{Listing, Shard};
use crate::plan::{self, Plan, Source};
use crate::spec::Spec;
use crate::{Error, Result, checkpoint};

const INDEX: &str = "model.safetensors.index.json";

impl Source for Cache {
    fn list(&self, revision: &str) -> Result<Option<Listing>> {
        let Some(commit) = self.commit_of(revision) else { return Ok(None) };
        Ok(Some(Listing { revision: revision.into(), files: self.files_at(&commit)?, commit }))
    }

    fn branches(&self) -> Vec<String> {
        self.refs()
    }
}

pub fn plan(cache: &Cache, spec: &Spec) -> Result<Plan> {
    let reason = match plan::make(cache, spec) {
        Ok(plan) => match first_missing(cache, &plan) {
            None => return Ok(plan),
            Some(path) => format!("{path:?} is missing"),
        },
        Err(Error::NoShard { file, index, .. }) => format!("shard {index} of {file:?} is missing"),
        Err(Error::NoFile { wanted, .. }) => format!("no file matches {wanted:?}"),
        Err(
            Error::NoWeights { revision, branches, .. }
            | Error::NoRevision { revision, branches, .. }
            | Error::NoBranch { tag: revision, branches, .. },
        ) => {
            let others: Vec<String> = branches.into_iter().filter(|branch| *branch != revision).collect();
            let only =
                if others.is_empty() { String::new() } else { format!(" (it knows {})", others.join(", ")) };
            format!("there are no weights for {revision:?}{only}")
        }
        Err(error) => return Err(error),
    };
    Err(Error::NotCached { model: spec.repo.clone(), cache: cache.root().to_owned(), reason })
}

/// A file that a cached checkpoint lacks. Planning has already counted a GGUF's shards.
fn first_missing(cache: &Cache, plan: &Plan) -> Option<String> {
    if plan.gguf.is_some() {
        return None;
    }
    let Listing { commit, files, .. } = &plan.listing;
    if let Some(tree) = cache.read_tree(commit) {
        return tree.into_keys().find(|path| checkpoint::is_essential(path) && !files.contains(path));
    }

    // Older clients saved no listing, which leaves the index and the shards' names as evidence.
    #[derive(Default, Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let index = fs::read(cache.snapshot(commit).join(INDEX)).unwrap_or_default();
    let index: Index = serde_json::from_slice(&index).unwrap_or_default();
    let mut expected = index.weight_map.into_values().chain(["config.json".into(), "tokenizer.json".into()]);
    let paths = files.paths();
    expected.find(|path| !files.contains(path)).or_else(|| {
        paths.iter().filter(|path| checkpoint::is_root_weights(path)).find_map(|path| {
            let index = Shard::parse(path)?.set(&paths).err()?;
            // Some publishers number from zero, so a set that has shard 0 ends one short.
            let from_zero = paths.iter().any(|path| Shard::parse(path).is_some_and(|shard| shard.index == 0));
            (!from_zero).then(|| format!("shard {index} of {path}"))
        })
    })
}
