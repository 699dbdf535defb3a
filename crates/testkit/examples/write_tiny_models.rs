//! Writes the models that have committed logits, each into a subfolder of the folder given.

use std::path::PathBuf;

use ettin_testkit::Tiny;

fn main() {
    let folder = PathBuf::from(std::env::args_os().nth(1).expect("usage: write_tiny_models FOLDER"));
    for (name, model) in Tiny::golden().into_iter().chain(Tiny::hybrids()) {
        model.write_folder(&folder.join(name));
    }
}
