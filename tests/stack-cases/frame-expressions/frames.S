// Each function realigns its stack as cryptographic code does, and then makes a call.
    .text
    .globl frame_in_memory, frame_in_r12, frame_in_rax
    .type frame_in_memory, @function
frame_in_memory:
    .cfi_startproc
    mov %rsp, %rax
    .cfi_def_cfa_register %rax
    sub $200, %rsp
    and $-64, %rsp
    mov %rax, 16(%rsp)
    // The frame address is [rsp + 16] + 8.
    .cfi_escape 0x0f, 5, 0x77, 16, 0x06, 0x23, 8
    call *%rdi
    mov 16(%rsp), %rsp
    .cfi_def_cfa %rsp, 8
    ret
    .cfi_endproc
    .size frame_in_memory, . - frame_in_memory

    .type frame_in_r12, @function
frame_in_r12:
    .cfi_startproc
    push %r12
    .cfi_def_cfa_offset 16
    .cfi_offset %r12, -16
    mov %rsp, %r12
    .cfi_def_cfa_register %r12
    sub $200, %rsp
    and $-64, %rsp
    call *%rdi
    mov %r12, %rsp
    .cfi_def_cfa_register %rsp
    pop %r12
    .cfi_def_cfa_offset 8
    ret
    .cfi_endproc
    .size frame_in_r12, . - frame_in_r12

    // Calls a helper that is known to leave the register alone.
    .type frame_in_rax, @function
frame_in_rax:
    .cfi_startproc
    mov %rsp, %rax
    .cfi_def_cfa_register %rax
    sub $200, %rsp
    and $-64, %rsp
    call helper
    mov %rax, %rsp
    .cfi_def_cfa_register %rsp
    ret
    .cfi_endproc
    .size frame_in_rax, . - frame_in_rax

    .type helper, @function
helper:
    .cfi_startproc
    mov $1000000, %ecx
1:  dec %ecx
    jnz 1b
    ret
    .cfi_endproc
    .size helper, . - helper

    .section .note.GNU-stack, "", @progbits
