//! Compiles the one function that stable Rust cannot define: the variadic plugin logger.

fn main() {
    println!("cargo::rerun-if-changed=src/nccl/log.c");
    cc::Build::new().file("src/nccl/log.c").warnings(true).compile("wirecost_nccl_log");
}
