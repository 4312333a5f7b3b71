//! libFuzzer around the target that `DOPPEL_FUZZ_TARGET` names. Without one it lists them.

#![no_main]

use std::sync::LazyLock;

use doppel_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let names = Vec::from_iter(TARGETS.iter().map(|it| it.name)).join(" ");
    let Ok(name) = std::env::var("DOPPEL_FUZZ_TARGET") else {
        println!("{names}");
        std::process::exit(0)
    };
    let found = TARGETS.iter().find(|it| it.name == name);
    found.unwrap_or_else(|| {
        eprintln!("{name:?} is no target; use one of: {names}");
        std::process::exit(2)
    })
});

fn plant_seeds() {
    let target = *TARGET;
    if let Some(folder) = std::env::var_os("DOPPEL_FUZZ_SEEDS") {
        target.write_seeds(folder.as_ref());
    }
}

libfuzzer_sys::fuzz_target!(init: plant_seeds(), |input: &[u8]| {
    TARGET.check(input);
});
