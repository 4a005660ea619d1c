//! The native functions of CRuby that only pass a call on.

/// The beginnings of their names.
const FAMILIES: &[&str] = &[
    "builtin_invoker",
    "call_cfunc_",
    "invoke_block",
    "invoke_iseq_block",
    "ractor_safe_call_cfunc_",
    "rb_block_call",
    "rb_check_funcall",
    "rb_funcall",
    "rb_iseq_eval",
    "rb_proc_call",
    "rb_vm_call",
    "rb_vm_invoke",
    "rb_vm_send",
    "rb_yield",
    "vm_call0",
    "vm_call_",
    "vm_exec",
    "vm_invoke_",
    "vm_yield",
];

/// Whole names.
const OTHERS: &[&str] = &[
    "invoke_bf",
    "invoke_bmethod",
    "jit_exec",
    "jit_exec_exception",
    "mjit_exec",
    "rb_call0",
    "rb_ec_exec_node",
    "rb_ensure",
    "rb_iterate0",
    "rb_protect",
    "rb_rescue2",
    "rb_vm_exec",
    "rb_vm_opt_send_without_block",
    "rb_vrescue2",
    "ruby_run_node",
    "vm_sendish",
];

/// These belong to a family, but do work: they look for a handler, or arrange arguments.
const WORKERS: &[&str] =
    &["vm_exec_handle_exception", "vm_yield_setup_args", "vm_yield_callee_setup_arg"];

/// Whether `name` is one of them, or a part or a clone of one, such as `vm_sendish.constprop.0`.
pub fn is_dispatch(name: &str) -> bool {
    let name = name.split('.').next().unwrap_or(name);
    let is_in_family = FAMILIES.iter().any(|family| name.starts_with(family));
    (is_in_family || OTHERS.contains(&name)) && !WORKERS.contains(&name)
}
