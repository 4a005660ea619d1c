//! What only the `sampan` command and the bindings need of the library. Any release may change it.
