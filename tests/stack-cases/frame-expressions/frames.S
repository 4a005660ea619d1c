// Each function realigns its stack as cryptographic code does, and calls its argument.
    .text
    .globl frame_in_memory, frame_in_r12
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

    .section .note.GNU-stack, "", @progbits
