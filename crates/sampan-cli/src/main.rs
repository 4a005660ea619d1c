//! The `sampan` command.

fn main() -> std::process::ExitCode {
    sampan_cli::run(std::env::args_os()).into()
}
