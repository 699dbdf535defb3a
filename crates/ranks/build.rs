//! With the `mpi` feature, compiles the calls to Open MPI and links its library.

fn main() {
    println!("cargo::rerun-if-changed=src/mpi/calls.c");
    #[cfg(feature = "mpi")]
    link_mpi();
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
