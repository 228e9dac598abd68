//! Holds any eviction until the pod's replacement is ready.

fn main() -> std::process::ExitCode {
    nth_ops::guard::main()
}
