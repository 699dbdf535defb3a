//! A publisher's list of tensors, written as files of the real size that take no room on disk.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use ettin_formats::Dtype;
use tempfile::TempDir;

const SHARD_BYTES: usize = 8 << 30;

#[derive(Clone, Debug)]
pub struct Listed {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
}

impl Listed {
    pub fn bytes(&self) -> usize {
        self.dtype.bytes_for(&self.shape).unwrap()
    }
}

/// A publisher's configuration and tensors.
pub struct Listing {
    pub config: PathBuf,
    pub tensors: Vec<Listed>,
}

impl Listing {
    /// The files `config` and `tensors` of a model in `ETTIN_TEST_DATA`, or `None` to skip the test.
    pub fn read(model: &str, config: &str, tensors: &str) -> Option<Self> {
        let folder = ettin_testkit::outside("ETTIN_TEST_DATA")?.join("models").join(model);
        let table = fs::read_to_string(folder.join(tensors)).unwrap();
        let tensors = table.lines().filter(|line| !line.starts_with('#')).skip(1).flat_map(expand).collect();
        Some(Self { config: folder.join(config), tensors })
    }

    pub fn write(&self) -> TempDir {
        let folder = TempDir::new().unwrap();
        self.write_into(folder.path());
        folder
    }

    pub fn write_into(&self, folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join("config.json"), fs::read(&self.config).unwrap()).unwrap();
        let mut offset = 0;
        let shards: Vec<_> = (self.tensors)
            .chunk_by(|before, _| {
                let start = offset;
                offset += before.bytes();
                start / SHARD_BYTES == offset / SHARD_BYTES
            })
            .collect();
        for (number, shard) in (1..).zip(&shards) {
            write_sparse(
                &folder.join(format!("model-{number:05}-of-{:05}.safetensors", shards.len())),
                shard,
            );
        }
    }
}

/// A line gives a pattern, with `{L}` for each of its layers and `{E}` or `{S}` for each expert or shard.
fn expand(line: &str) -> Vec<Listed> {
    let [pattern, shape, dtype, count, layers] = line.split('\t').collect::<Vec<_>>()[..] else {
        panic!("{line:?} does not have five columns")
    };
    let number = |text: &str| text.parse::<usize>().unwrap();
    let run = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        number(first)..=number(last)
    };
    let layers: Vec<usize> = if layers == "-" { vec![0] } else { layers.split(',').flat_map(run).collect() };
    let (dtype, shape) = (Dtype::from_safetensors_name(dtype).unwrap(), shape.split('x').map(number));
    let tensor = |index: usize| {
        let (layer, part) = (layers[index % layers.len()].to_string(), (index / layers.len()).to_string());
        let name = pattern.replace("{L}", &layer).replace("{E}", &part).replace("{S}", &part);
        Listed { name, dtype, shape: shape.clone().collect() }
    };
    (0..number(count)).map(tensor).collect()
}

/// A safetensors file whose data is one hole.
pub fn write_sparse(path: &Path, tensors: &[Listed]) {
    let mut end = 0;
    let entry = |tensor: &Listed| {
        let (Listed { name, dtype, shape }, start) = (tensor, end);
        end += tensor.bytes();
        format!(r#""{name}":{{"dtype":"{dtype}","shape":{shape:?},"data_offsets":[{start},{end}]}}"#)
    };
    let header = format!("{{{}}}", tensors.iter().map(entry).collect::<Vec<_>>().join(","));
    let mut file = File::create(path).unwrap();
    file.write_all(&[&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()).unwrap();
    file.set_len((8 + header.len() + end) as u64).unwrap();
}
