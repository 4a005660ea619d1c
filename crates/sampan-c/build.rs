//! Gives the shared library its soname.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libsampan.so.1");
    // Its signal handlers and fork handlers stay installed, so `dlclose` must leave their code.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
