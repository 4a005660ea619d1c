//! The native functions of CPython that only pass a call on.

const NAMES: &[&str] = &[
    "_PyEval_Vector",
    "_PyGen_Send",
    "_PyObject_MakeTpCall",
    "_Py_CheckFunctionResult",
    "PyCFunction_Call",
    "PyGen_am_send",
    "PyIter_Send",
    "async_gen_asend_iternext",
    "async_gen_asend_send",
    "builtin_exec",
    "builtin_exec_impl",
    "builtin_eval",
    "builtin_eval_impl",
    "call_attribute",
    "call_function",
    "call_method",
    "call_unbound",
    "call_unbound_noarg",
    "callmethod",
    "cfunction_call",
    "cfunction_call_varargs",
    "context_run",
    "coro_wrapper_iternext",
    "coro_wrapper_send",
    "do_call_core",
    "function_code_fastcall",
    "gen_iternext",
    "gen_send",
    "method_call",
    "object_vacall",
    "property_descr_get",
    "property_descr_set",
    "pyrun_file",
    "pyrun_simple_file",
    "pythread_wrapper",
    "run_eval_code_obj",
    "run_mod",
    "t_bootstrap",
    "thread_run",
    "trace_call_function",
    "type_call",
    "wrap_call",
    "wrap_init",
    "wrapper_call",
    "wrapperdescr_call",
    "wrapperdescr_raw_call",
];

const PREFIXES: &[&str] = &[
    "PyEval_Call",
    "PyEval_Eval",
    "PyObject_Call",
    "PyRun_",
    "_PyEval_Eval",
    "_PyObject_Call",
    "_PyObject_FastCall",
    "_PyRun_",
    "_PyCallMethodDescriptor",
    "_Py_CallBuiltinClass",
    "_Py_BuiltinCallFast",
    "_Py_VectorCall",
    "_TAIL_CALL_",
    "cfunction_vectorcall",
    "gen_send_ex",
    "method_vectorcall",
    "pymain_run_",
    "slot_am_",
    "slot_bf_",
    "slot_mp_",
    "slot_nb_",
    "slot_sq_",
    "slot_tp_",
    "vectorcall_",
];

/// Other functions that end in `_vectorcall` are the constructors of types, such as `list_vectorcall`, which do work.
const VECTORCALLS: &[&str] = &["partial_vectorcall", "methodcaller_vectorcall", "type_vectorcall"];

/// Whether the function of this symbol only passes a call on.
pub fn is_dispatch(symbol: &str) -> bool {
    // Compilers add suffixes such as `.cold` and `.lto_priv.0`.
    let name = symbol.split(['.', '@']).next().unwrap_or(symbol);
    NAMES.contains(&name)
        || VECTORCALLS.contains(&name)
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || name.trim_start_matches('_').starts_with("Py") && name.contains("Vectorcall")
}

#[cfg(test)]
mod tests {
    use super::is_dispatch;

    #[test]
    fn what_passes_a_call_on_is_dispatch_and_what_works_is_not() {
        let dispatch = "_PyEval_EvalFrameDefault.cold _PyEval_Vector _PyFunction_Vectorcall slot_tp_init \
            method_vectorcall_O.lto_priv.0 gen_send_ex2.constprop.0 _TAIL_CALL_CALL run_mod PyObject_CallOneArg \
            _PyObject_VectorcallTstate";
        let work = "list_sort builtin_sorted long_add list_vectorcall set_vectorcall take_gil slot_machine \
            _PyEval_SliceIndex PyObject_GetAttr main";
        dispatch.split_whitespace().for_each(|name| assert!(is_dispatch(name), "{name}"));
        work.split_whitespace().for_each(|name| assert!(!is_dispatch(name), "{name}"));
    }
}
