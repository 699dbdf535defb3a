//! The `ettin` program.

fn main() -> std::process::ExitCode {
    ettin::cli::main()
}
