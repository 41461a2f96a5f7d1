//! The `paddock-agent` program. All three programs are in one package, so that `cargo install`
//! builds their dependencies once.

fn main() -> std::process::ExitCode {
    paddock_agent::main()
}
