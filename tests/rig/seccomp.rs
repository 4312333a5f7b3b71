//! Seccomp filters, as a container's runtime applies them. One binds the thread that applies it and that
//! thread's children, not the other tests.

use seccompiler::BpfProgram;
use serde_json::{Value, json};

fn compile(filter: Value) -> Option<BpfProgram> {
    let (text, architecture) = (json!({"main": filter}).to_string(), std::env::consts::ARCH);
    let programs =
        seccompiler::compile_from_json(text.as_bytes(), architecture.try_into().unwrap());
    programs.ok()?.remove("main")
}

/// As Docker's default profile does.
pub fn block_io_uring() {
    let denied = json!({"errno": rustix::io::Errno::PERM.raw_os_error()});
    let rules = json!([{"syscall": "io_uring_setup"}]);
    let filter = json!({"mismatch_action": "allow", "match_action": denied, "filter": rules});
    seccompiler::apply_filter(&compile(filter).unwrap()).unwrap();
}

/// For a profile in Docker's format that only allows.
pub fn apply_profile(profile: &str) {
    let profile: Value = serde_json::from_str(profile).unwrap();
    assert_eq!(profile["defaultAction"], "SCMP_ACT_ERRNO");
    let denied = json!({"errno": profile["defaultErrnoRet"]});
    let allow = |rules: &[Value]| {
        compile(json!({"mismatch_action": denied, "match_action": "allow", "filter": rules}))
    };
    let mut rules = Vec::new();
    for group in profile["syscalls"].as_array().unwrap() {
        assert_eq!(group["action"], "SCMP_ACT_ALLOW");
        for name in group["names"].as_array().unwrap() {
            let mut rule = json!({"syscall": name});
            if let Some(it) = group["args"].get(0) {
                assert_eq!(it["op"], "SCMP_CMP_MASKED_EQ");
                let (op, value) = (json!({"masked_eq": it["value"]}), &it["valueTwo"]);
                rule["args"] =
                    json!([{"index": it["index"], "type": "qword", "op": op, "val": value}]);
            }
            // A runtime, too, skips the names that this architecture lacks.
            rules.extend(allow(std::slice::from_ref(&rule)).map(|_| rule));
        }
    }
    seccompiler::apply_filter(&allow(&rules).unwrap()).unwrap();
}
