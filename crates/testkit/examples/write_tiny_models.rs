//! Writes the models that have committed logits, each into a subfolder of the folder given.

use std::path::PathBuf;

fn main() {
    let folder = PathBuf::from(std::env::args_os().nth(1).expect("usage: write_tiny_models FOLDER"));
    for (name, model) in ettin_testkit::Tiny::golden() {
        model.write_folder(&folder.join(name));
    }
}
