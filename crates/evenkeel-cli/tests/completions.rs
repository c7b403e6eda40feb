//! `evenkeel completions`

use std::process::Command;

#[test]
fn bash_completes_a_flag_with_the_script() {
    let script = r#"eval "$("$0" completions bash)"
        COMP_WORDS=(evenkeel serve --up) COMP_CWORD=2
        _evenkeel evenkeel --up serve
        echo "${COMPREPLY[@]}""#;
    let output = Command::new("bash").args(["-c", script, env!("CARGO_BIN_EXE_evenkeel")]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "--upstream\n", "{output:?}");
}
