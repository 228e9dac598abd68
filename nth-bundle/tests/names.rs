//! The name that the file is run under chooses the program.

use std::{
    os::unix::process::CommandExt,
    process::{Command, Output},
};

fn help_of(name: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nth-bundle"));
    command.env_clear().arg0(name).arg("--help");
    command.output().unwrap()
}

#[test]
fn each_name_runs_its_program() {
    for program in ["nth-agent", "nth-queue-processor", "nth-eviction-guard"] {
        for name in [
            program.to_owned(),
            format!("/opt/agent/{program}.agent-old"),
        ] {
            let help = String::from_utf8(help_of(&name).stdout).unwrap();
            assert!(help.contains(&format!("Usage: {program}")), "{help}");
        }
    }
}

#[test]
fn another_name_runs_nothing_and_lists_the_names() {
    let output = help_of("nth");
    assert_eq!(output.status.code(), Some(2));
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(error.contains("nth-queue-processor"), "{error}");
}
