//! Every message but a step: some JSON, and then the bytes of a page or a slot if it moves any.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use ettin_model::{Member, Options};
use ettin_ops::{CacheType, Unit, Workspace};
use serde::{Deserialize, Serialize};

use crate::{Identity, Words};

const NOTE: u32 = 1;

/// Each goes round the ring. All but the first three then come back to rank 0, or else a failure does.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Note {
    /// Each follower's layers, which it starts to load.
    Assign(Vec<Assignment>),
    Copy(#[serde(with = "UnitForm")] Unit, #[serde(with = "UnitForm")] Unit),
    Unload,
    /// Each follower compares the identity with its own, opens its device and adds its offer.
    RollCall {
        identity: Identity,
        is_exact: bool,
        offers: Vec<Offer>,
    },
    /// Passes each follower once that has loaded.
    Ready,
    /// Each follower adds its bytes, or takes the first ones.
    Export(#[serde(with = "UnitForm")] Unit),
    Import(#[serde(with = "UnitForm")] Unit),
    /// Each follower adds its peak memory.
    Peaks(Vec<usize>),
    /// Takes the place of a message. Any version must be able to read it.
    Failed {
        cause: String,
        is_fatal: bool,
    },
}

/// What a rank has for a model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    /// Its budget and its needs.
    #[serde(with = "MemberForm")]
    pub member: Member,
    /// Ranks that name the same one found the same free memory, and have to divide it.
    pub machine: Option<String>,
    /// Its device, for the log.
    pub device: String,
    /// The form of its device's state.
    pub layout: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Assignment {
    #[serde(with = "OptionsForm")]
    pub options: Options,
    pub layers: Range<usize>,
    pub taps: Vec<usize>,
}

impl Note {
    pub fn comes_back(&self) -> bool {
        !matches!(self, Self::Assign(_) | Self::Copy(..) | Self::Unload)
    }

    /// Fills a blank message.
    pub fn write(&self, mut words: Words, data: &[u8]) -> Words {
        let json = serde_json::to_vec(self).expect("a note has only numbers, strings and lists");
        let len = json.len() + data.len();
        words.extend([NOTE, json.len() as u32, (len.next_multiple_of(4) - len) as u32]);
        words.resize(3 + len.div_ceil(4), 0);
        let (first, second) = cast_slice_mut(&mut words[3..])[..len].split_at_mut(json.len());
        first.copy_from_slice(&json);
        second.copy_from_slice(data);
        words
    }

    /// `None` if the words are not a note of this version.
    pub fn read(words: &[u32]) -> Option<(Self, &[u8])> {
        let [NOTE, json_len, padding, rest @ ..] = words else { return None };
        let (json, data) = cast_slice::<_, u8>(rest).split_at_checked(*json_len as usize)?;
        Some((serde_json::from_slice(json).ok()?, &data[..data.len().checked_sub(*padding as usize)?]))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Unit")]
enum UnitForm {
    Page(u32),
    Slot(usize),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "CacheType")]
enum CacheTypeForm {
    F32,
    F16,
    Q8_0,
    Q4_0,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Workspace")]
struct WorkspaceForm {
    fixed_bytes: usize,
    rows: usize,
    input_bytes: usize,
    routed_rows: usize,
    routed_input_bytes: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Member")]
struct MemberForm {
    budget_bytes: usize,
    process_bytes: usize,
    #[serde(with = "WorkspaceForm")]
    workspace: Workspace,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Options")]
struct OptionsForm {
    context_len: Option<usize>,
    spare_len: usize,
    sequences: usize,
    logs: bool,
    snapshots: usize,
    step_rows: Option<usize>,
    wanted_rows: usize,
    #[serde(with = "CacheTypeForm")]
    key_type: CacheType,
    #[serde(with = "CacheTypeForm")]
    value_type: CacheType,
    process_bytes: usize,
    #[serde(with = "WorkspaceForm")]
    workspace: Workspace,
}
