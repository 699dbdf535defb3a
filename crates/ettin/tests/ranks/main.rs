//! The program under mpirun, on this machine's loopback. All but the refusals need the `mpi` feature.

#[cfg(feature = "mpi")]
mod commands;
#[cfg(feature = "mpi")]
mod job;
#[cfg(feature = "mpi")]
mod serve;

/// The line with which ettin refuses to be one of two ranks, before it would call MPI.
fn refusal(words: &str) -> String {
    let mut ettin = ettin_testkit::on_cpu(env!("CARGO_BIN_EXE_ettin"));
    let output = ettin.env("OMPI_COMM_WORLD_SIZE", "2").args(words.split(' ')).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && error.lines().count() == 1, "{error}");
    error
}

#[test]
fn what_cannot_be_split_is_refused() {
    assert!(refusal("inspect -m a").contains("only serve, run, bench and logits"));
    assert!(refusal("bench --kernels").contains("--kernels times one GPU"));
    for words in ["serve", "serve -m a --add-model b=b", "serve -m a --models-dir b", "serve --config a"] {
        assert!(refusal(words).contains("several ranks serve one model"), "{words}");
    }
}

#[cfg(not(feature = "mpi"))]
#[test]
fn a_build_without_mpi_refuses_several_ranks() {
    assert!(
        refusal("serve -m a")
            .contains("cannot run as 2 ranks; build it with `cargo build --release --features mpi`")
    );
}
