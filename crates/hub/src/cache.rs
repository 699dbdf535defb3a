//! One repository's folder in the Hugging Face cache.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::at;
use crate::listing::{Blob, Files, Listing, is_hash};

const TREE_VERSION: u32 = 1;

/// `trees/COMMIT.json`: every file of a commit, downloaded or not.
#[derive(Deserialize, Serialize)]
struct Tree {
    format_version: u32,
    files: BTreeMap<String, Blob>,
}

pub struct Cache {
    root: PathBuf,
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, repo: &str) -> Self {
        let name = format!("models--{}", repo.replace('/', "--"));
        Self { root: root.to_owned(), folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn blob(&self, blob: &Blob) -> PathBuf {
        self.folder.join("blobs").join(blob.name())
    }

    pub fn partial(&self, blob: &Blob) -> PathBuf {
        self.blob(blob).with_extension("incomplete")
    }

    pub fn has_blob(&self, blob: &Blob) -> bool {
        size_of(&self.blob(blob)) == Some(blob.size)
    }

    /// Whether the snapshot holds the file, as a link or as the plain copy that some clients make.
    pub fn has_file(&self, commit: &str, path: &str, blob: &Blob) -> bool {
        size_of(&self.snapshot(commit).join(path)) == Some(blob.size)
    }

    /// The bytes that an earlier attempt left.
    pub fn resumable_bytes(&self, blob: &Blob) -> u64 {
        size_of(&self.partial(blob)).filter(|&size| size <= blob.size).unwrap_or(0)
    }

    /// The space left on the disk that takes the blobs, whose folder may not exist yet.
    pub fn free_bytes(&self) -> Result<u64> {
        let blobs = self.folder.join("blobs");
        let nearest = blobs.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
        let disk = rustix::fs::statvfs(nearest).map_err(io::Error::from).map_err(at(nearest))?;
        // Some network and FUSE file systems report no size at all.
        Ok(if disk.f_blocks == 0 { u64::MAX } else { disk.f_bavail.saturating_mul(disk.f_frsize) })
    }

    /// The file that `huggingface_hub` and llama.cpp also `flock` while they write this blob.
    pub fn lock_file(&self, blob: &Blob) -> Result<File> {
        let path = self.locks.join(format!("{}.lock", blob.name()));
        create_parent(&path)?;
        create_parent(&self.blob(blob))?;
        File::options().append(true).create(true).mode(0o664).open(&path).map_err(at(&path))
    }

    /// Puts a blob in a snapshot, replacing a dangling link or a file of the wrong size.
    pub fn link(&self, commit: &str, path: &str, blob: &Blob) -> Result<()> {
        let link = self.snapshot(commit).join(path);
        let target = format!("{}blobs/{}", "../".repeat(2 + path.matches('/').count()), blob.name());
        tempfile::Builder::new()
            .make_in(create_parent(&link)?, |temporary| symlink(&target, temporary))
            .and_then(|temporary| Ok(temporary.persist(&link)?))
            .map_err(at(&link))
    }

    pub fn commit_of(&self, revision: &str) -> Option<String> {
        let named = fs::read_to_string(self.folder.join("refs").join(revision));
        let commit = named.as_deref().map_or(revision, str::trim);
        (is_hash(commit, 40) && self.snapshot(commit).is_dir()).then(|| commit.to_owned())
    }

    /// Points the listing's revision at its commit.
    pub fn write_ref(&self, listing: &Listing) -> Result<()> {
        if listing.revision == listing.commit {
            return Ok(());
        }
        // The Python client takes a ref without a snapshot for a corrupt cache.
        let snapshot = self.snapshot(&listing.commit);
        fs::create_dir_all(&snapshot).map_err(at(&snapshot))?;
        replace(&self.folder.join("refs").join(&listing.revision), listing.commit.as_bytes())
    }

    pub fn refs(&self) -> Vec<String> {
        walk(&self.folder.join("refs")).unwrap_or_default().into_keys().collect()
    }

    /// The files that a snapshot really holds, with their sizes alone.
    pub fn files_at(&self, commit: &str) -> Result<Files> {
        let tree = self.read_tree(commit).unwrap_or_default();
        let snapshot = self.snapshot(commit);
        let mut files = Files::default();
        for (path, size) in walk(&snapshot).map_err(at(&snapshot))? {
            if tree.get(&path).is_none_or(|listed| listed.size == size) {
                files.insert(path, Blob { size, ..Blob::default() });
            }
        }
        Ok(files)
    }

    pub fn read_tree(&self, commit: &str) -> Option<BTreeMap<String, Blob>> {
        let tree: Tree = serde_json::from_slice(&fs::read(self.tree_path(commit)).ok()?).ok()?;
        (tree.format_version == TREE_VERSION).then_some(tree.files)
    }

    pub fn write_tree(&self, listing: &Listing) -> Result<()> {
        let path = self.tree_path(&listing.commit);
        if path.exists() {
            return Ok(());
        }
        let tree = Tree { format_version: TREE_VERSION, files: listing.files.blobs().clone() };
        let mut json = serde_json::Serializer::with_formatter(
            Vec::new(),
            serde_json::ser::PrettyFormatter::with_indent(b" "),
        );
        tree.serialize(&mut json).map_err(io::Error::from).map_err(at(&path))?;
        replace(&path, &json.into_inner())
    }

    fn tree_path(&self, commit: &str) -> PathBuf {
        self.folder.join("trees").join(format!("{commit}.json"))
    }
}

fn size_of(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|metadata| metadata.len())
}

fn create_parent(path: &Path) -> Result<&Path> {
    let parent = path.parent().expect("paths in the cache are below its root");
    fs::create_dir_all(parent).map_err(at(parent))?;
    Ok(parent)
}

/// Writes a small file in one step. An equal file is left alone, so a whole cache may be read-only.
fn replace(path: &Path, content: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    let mut builder = tempfile::Builder::new();
    let file = builder.permissions(Permissions::from_mode(0o666)).tempfile_in(create_parent(path)?);
    let mut file = file.map_err(at(path))?;
    file.write_all(content).map_err(at(path))?;
    file.persist(path).map(drop).map_err(|failure| at(path)(failure.error))
}

/// The size of every file below `root`, by relative path. Dangling links are left out.
fn walk(root: &Path) -> io::Result<BTreeMap<String, u64>> {
    let mut sizes = BTreeMap::new();
    let mut folders = vec![String::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder))? {
            let entry = entry?;
            let path = format!("{folder}{}", entry.file_name().to_string_lossy());
            if entry.file_type()?.is_dir() {
                folders.push(path + "/");
            } else if let Some(size) = size_of(&entry.path()) {
                sizes.insert(path, size);
            }
        }
    }
    Ok(sizes)
}
