//! The hub's listings: a revision's commit, that commit's files, and the branches.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::http::{Client, escape, failure, header, reply};
use crate::listing::{Blob, Files, Listing, is_hash, stays_inside};
use crate::plan::Source;
use crate::{Error, Result};

const MAX_REPLY_BYTES: u64 = 32 << 20;
/// The hub puts 1,000 entries on a page, and advises at most 100,000 files in a repository.
const MAX_PAGES: usize = 1000;
const MAX_FILES: usize = 200_000;
const ATTEMPTS: u32 = 3;

pub struct Api<'a> {
    pub client: &'a Client<'a>,
    /// The cache can serve the request, so a server in trouble is not worth waiting for.
    pub has_fallback: bool,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    #[serde(default)]
    oid: String,
    #[serde(default)]
    size: u64,
    lfs: Option<Lfs>,
    #[serde(rename = "xetHash")]
    xet_hash: Option<String>,
}

#[derive(Deserialize)]
struct Lfs {
    oid: String,
    size: u64,
}

struct Page<T> {
    content: T,
    /// The query of the next page's address.
    next: Option<String>,
}

impl Api<'_> {
    fn url(&self, route: &str) -> String {
        format!("{}/api/models/{}/{route}", self.client.settings.endpoint, self.client.repo)
    }

    /// `None` if the repository may exist but the thing asked for does not.
    fn get<T: DeserializeOwned>(&self, url: &str) -> Result<Option<Page<T>>> {
        let mut failures = 0;
        loop {
            failures += 1;
            match self.get_once(url) {
                Err(Error::Network { .. }) if !self.has_fallback && failures < ATTEMPTS => {
                    std::thread::sleep(self.client.backoff(failures));
                }
                result => return result,
            }
        }
    }

    fn get_once<T: DeserializeOwned>(&self, url: &str) -> Result<Option<Page<T>>> {
        let timeout = self.has_fallback.then_some(self.client.settings.fallback_timeout);
        let request = self.client.get(url).config().timeout_global(timeout).build();
        let response = request.call().map_err(|error| failure(url, error))?;
        if response.status() == 404 && header(&response, "x-error-code") != Some("RepoNotFound") {
            return Ok(None);
        }
        let mut response = self.client.accept(url, response)?;
        let next = header(&response, "link").and_then(next_query);
        let body = response.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec();
        let content = serde_json::from_slice(&body.map_err(|error| failure(url, error))?)
            .map_err(|error| reply(url, format!("the reply is no listing ({error}); check HF_ENDPOINT")))?;
        Ok(Some(Page { content, next }))
    }

    fn files(&self, commit: &str) -> Result<Files> {
        let url = self.url(&format!("tree/{commit}"));
        let mut files = Files::default();
        let mut query = "recursive=true".to_owned();
        for _ in 0..MAX_PAGES {
            let page: Page<Vec<Entry>> = self
                .get(&format!("{url}?{query}"))?
                .ok_or_else(|| reply(&url, "HTTP 404; check HF_ENDPOINT"))?;
            for entry in page.content.into_iter().filter(|entry| entry.kind == "file") {
                files.insert(entry.path.clone(), self.check(&url, entry)?);
            }
            match page.next {
                _ if files.blobs().len() > MAX_FILES => break,
                Some(next) => query = next,
                None => return Ok(files),
            }
        }
        Err(reply(&url, format!("the listing passes the limit of {MAX_FILES} files or {MAX_PAGES} pages")))
    }

    /// Both the path and the hash become paths in the cache.
    fn check(&self, url: &str, entry: Entry) -> Result<Blob> {
        let Entry { path, oid, size, lfs, xet_hash, .. } = entry;
        let (lfs_sha256, lfs_size) = lfs.map(|lfs| (lfs.oid, lfs.size)).unzip();
        let digits = if lfs_sha256.is_some() { 64 } else { 40 };
        let blob = Blob { size: lfs_size.unwrap_or(size), blob_id: oid, lfs_sha256, lfs_size, xet_hash };
        if !stays_inside(&path) {
            Err(reply(url, format!("the listed path {path:?} would leave the cache, so it is refused")))
        } else if blob.name().starts_with('*') {
            // A gated repository can be listed, with its hashes masked.
            Err(self.client.gated())
        } else if !is_hash(blob.name(), digits) {
            Err(reply(url, format!("{path:?} is listed without a valid hash; check HF_ENDPOINT")))
        } else {
            Ok(blob)
        }
    }
}

impl Source for Api<'_> {
    fn list(&self, revision: &str) -> Result<Option<Listing>> {
        #[derive(Deserialize)]
        struct Info {
            sha: String,
        }
        // Unlike `refs`, this route also resolves tags and commits, and mirrors are likelier to serve it.
        let url = self.url(&format!("revision/{}", escape(revision)));
        let Some(Page { content: Info { sha: commit }, .. }) = self.get(&url)? else { return Ok(None) };
        if !is_hash(&commit, 40) {
            return Err(reply(&url, "the reply names no valid commit; check HF_ENDPOINT"));
        }
        Ok(Some(Listing { revision: revision.into(), files: self.files(&commit)?, commit }))
    }

    fn branches(&self) -> Vec<String> {
        #[derive(Deserialize)]
        struct Refs {
            branches: Vec<Branch>,
        }
        #[derive(Deserialize)]
        struct Branch {
            name: String,
        }
        let Ok(Some(page)) = self.get_once::<Refs>(&self.url("refs")) else { return Vec::new() };
        let mut names: Vec<String> = page.content.branches.into_iter().map(|branch| branch.name).collect();
        names.sort();
        names
    }
}

/// Only the query of a `Link` is used: mirrors pass on the hub's own address, and the token must
/// stay with the endpoint.
fn next_query(link: &str) -> Option<String> {
    link.split('<').find_map(|item| {
        let (address, parameters) = item.split_once('>')?;
        let query = address.split_once('?').map_or("", |(_, query)| query);
        parameters.replace('"', "").contains("rel=next").then(|| query.to_owned())
    })
}
