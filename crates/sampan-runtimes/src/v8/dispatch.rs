//! The native functions of V8 that only interpret JavaScript or pass a call on.

/// Builtins that have one of these in their names: the interpreter, Sparkplug's helpers and the inline caches.
const PARTS: &[&str] =
    &["Baseline", "Handler", "IC", "Interpreter", "Trampoline", "WithFeedback", "WasmWrapper"];

/// The beginnings of the names of other builtins.
const FAMILIES: &[&str] = &[
    "Adaptor",
    "AsyncFunctionAwaitRe",
    "CEntry",
    "Call",
    "CompileLazy",
    "Construct",
    "DirectCEntry",
    "FunctionPrototypeApply",
    "FunctionPrototypeCall",
    "HandleApi",
    "JSBuiltinsConstructStub",
    "JSConstruct",
    "JSEntry",
    "JSRunMicrotasksEntry",
    "Maglev",
    "ReflectApply",
    "ReflectConstruct",
    "WasmToJs",
];

/// The beginnings of the names of C++ functions, after `v8::`.
const FUNCTIONS: &[&str] = &[
    "Function::Call",
    "Function::NewInstance",
    "Object::CallAsFunction",
    "internal::(anonymous namespace)::HandleApiCallHelper",
    "internal::(anonymous namespace)::Invoke",
    "internal::Builtin_HandleApi",
    "internal::Execution::",
    "internal::FunctionCallbackArguments::Call",
];

pub fn is_dispatch(name: &str) -> bool {
    let starts = |name: &str, list: &[&str]| list.iter().any(|it| name.starts_with(it));
    if let Some(name) = name.strip_prefix("Builtins_") {
        return starts(name, FAMILIES) || PARTS.iter().any(|part| name.contains(part));
    }
    // A template's name starts with its return type.
    name == "[jit]"
        || name.match_indices("v8::").any(|(at, _)| {
            (at == 0 || name[..at].ends_with("> ")) && starts(&name[at + 4..], FUNCTIONS)
        })
}
