# Functions of each kind, with a label wherever a test stops. They are never run.
    .globl _start
_start:
    xor %ebp, %ebp
    call *%rax
root:
    hlt

leaf:
    .cfi_startproc
    push %rbx
    .cfi_def_cfa_offset 16
    .cfi_offset %rbx, -16
leaf_body:
    pop %rbx
    .cfi_def_cfa_offset 8
leaf_ret:
    ret
    .cfi_endproc

# As in musl, the trampoline has no table and directly follows a function that has one.
sigreturn:
    mov $15, %rax
    syscall

rbx_frame:
    .cfi_startproc
    .cfi_def_cfa %rbx, 16
    call *%rax
rbx_frame_return:
    ret
    .cfi_endproc

bare:
    push %rbp
bare_pushed:
    mov %rsp, %rbp
    sub $16, %rsp
bare_body:
    add $16, %rsp
bare_pop:
    pop %rbp
bare_ret:
    ret

clone:
    mov $56, %eax
    syscall
cloned:
    test %rax, %rax
    ret

# A frame of 1 KiB, which several callers can call.
step:
    .cfi_startproc
    .cfi_def_cfa_offset 1024
    call step
step_return:
    ret
    .cfi_endproc

# A frame of 128 KiB.
giant:
    .cfi_startproc
    .cfi_def_cfa_offset 131072
    call leaf
giant_return:
    ret
    .cfi_endproc

outer:
    .cfi_startproc
    call giant
from_first:
    call giant
from_second:
    call leaf
from_other_call:
    ret
    .cfi_endproc
