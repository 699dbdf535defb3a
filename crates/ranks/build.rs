//! With the `mpi` feature, compiles the calls to Open MPI links its library, and hashes the sources.

fn main() {
    println!("cargo::rerun-if-changed=src/mpi/calls.c");
    #[cfg(feature = "mpi")]
    {
        link_mpi();
        name_sources();
    }
}

/// Two builds of one version may differ in their messages or their arithmetic.
#[cfg(feature = "mpi")]
fn name_sources() {
    fn add(hash: &mut u64, path: &std::path::Path) {
        let entries = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        std::collections::BTreeSet::from_iter(entries).iter().for_each(|entry| add(hash, entry));
        *hash = xxhash_rust::xxh3::xxh3_64_with_seed(&std::fs::read(path).unwrap_or_default(), *hash);
    }
    let mut hash = 0;
    for folder in ["ranks/src", "model/src", "ops/src", "cpu/src", "vulkan/src", "vulkan/shaders"] {
        println!("cargo::rerun-if-changed=../{folder}");
        add(&mut hash, format!("../{folder}").as_ref());
    }
    println!("cargo::rustc-env=ETTIN_SOURCES=+{:08x}", hash as u32);
}

#[cfg(feature = "mpi")]
fn link_mpi() {
    println!("cargo::rerun-if-env-changed=MPICC");
    let compiler = std::env::var("MPICC").unwrap_or("mpicc".to_owned());
    let shown = std::process::Command::new(&compiler).arg("--showme:link").output();
    let Some(shown) = shown.ok().filter(|shown| shown.status.success()) else {
        return println!(
            "cargo::error=the mpi feature needs Open MPI's {compiler}; install openmpi-bin and libopenmpi-dev, \
             or name it in MPICC"
        );
    };
    cc::Build::new().compiler(&compiler).file("src/mpi/calls.c").compile("ettin_mpi");
    for flag in String::from_utf8_lossy(&shown.stdout).split_whitespace() {
        match flag.split_at_checked(2) {
            Some(("-L", folder)) => println!("cargo::rustc-link-search=native={folder}"),
            Some(("-l", library)) => println!("cargo::rustc-link-lib={library}"),
            _ => {}
        }
    }
}
