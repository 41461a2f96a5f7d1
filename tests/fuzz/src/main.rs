//! libFuzzer's entry. `tests/fuzz/run` builds and starts it.

#![no_main]

use paddock_fuzz::{TARGETS, Target};
use std::path::Path;
use std::sync::LazyLock;

static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        eprintln!("the targets are {}", TARGETS.each_ref().map(|target| target.name).join(", "));
        std::process::exit(2)
    })
});

fn write_seeds() {
    let Some(corpus) = std::env::var_os("FUZZ_SEEDS") else { return };
    for (number, seed) in (CHOSEN.seeds)().iter().enumerate() {
        let file = Path::new(&corpus).join(format!("seed-{number}"));
        std::fs::write(file, seed).expect("the corpus is writable");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (CHOSEN.run)(input);
});
