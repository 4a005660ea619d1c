// Functions of each kind, with a label wherever a test stops. They are never run.
    .globl _start
_start:
    mov x29, #0
    blr x0
root:
    br x16

leaf:
    .cfi_startproc
    ret
    .cfi_endproc

framed:
    .cfi_startproc
    paciasp
    .cfi_negate_ra_state
    stp x29, x30, [sp, #-32]!
    .cfi_def_cfa_offset 32
    .cfi_offset x29, -32
    .cfi_offset x30, -24
    mov x29, sp
    blr x0
framed_return:
    brk #0
    .cfi_endproc

// As in the vDSO of some kernels, the table tells of only two registers.
    .cfi_startproc
    .cfi_signal_frame
    .cfi_def_cfa x29, 0
    .cfi_offset x29, 0
    .cfi_offset x30, 8
    nop
sigreturn:
    mov x8, #139
    svc #0
    .cfi_endproc

stub:
    ldr x17, [x16]
    br x17

bare:
    stp x29, x30, [sp, #-32]!
bare_stored:
    mov x29, sp
bare_call:
    bl leaf
bare_return:
    ldp x29, x30, [sp], #32
bare_ret:
    ret

plt_header:
    stp x16, x30, [sp, #-16]!
plt_pushed:
    adrp x16, stub
    ldr x17, [x16]
    add x16, x16, #16
plt_jump:
    br x17

// As in glibc, the table leaves out the 16 bytes that the PLT's header pushed.
resolver:
    .cfi_startproc
    nop
    .cfi_rel_offset x30, 8
resolver_entered:
    stp x8, x9, [sp, #-208]!
    .cfi_adjust_cfa_offset 208
    stp x6, x7, [sp, #16]
    stp x0, x1, [sp, #64]
    .cfi_rel_offset x0, 64
    .cfi_rel_offset x1, 72
    bl leaf
resolver_return:
    ldp x8, x9, [sp], #208
    .cfi_adjust_cfa_offset -208
resolver_pop:
    ldp x17, x30, [sp], #16
    .cfi_adjust_cfa_offset -16
resolver_jump:
    br x16
    .cfi_endproc

clone:
    .cfi_startproc
    mov x8, #220
    svc #0
cloned:
    cmp x0, #0
    ret
    .cfi_endproc

calls_once:
    .cfi_startproc
    stp x29, x30, [sp, #-16]!
    .cfi_def_cfa_offset 16
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    mov x29, sp
    bl leaf
once_return:
    brk #0
    .cfi_endproc

calls_twice:
    .cfi_startproc
    stp x29, x30, [sp, #-16]!
    .cfi_def_cfa_offset 16
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    mov x29, sp
    bl leaf
    bl leaf
    brk #0
    .cfi_endproc

outermost:
    .cfi_startproc
    .cfi_undefined x30
    bl calls_once
from_once:
    bl calls_twice
from_twice:
    brk #0
    .cfi_endproc
