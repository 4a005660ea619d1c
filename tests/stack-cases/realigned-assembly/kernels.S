    .text
    .globl in_register
    .type in_register, @function
in_register:
    sub $56, %rsp
    mov %rbp, 16(%rsp)
    mov %rbx, 24(%rsp)
    mov %rsp, %rbx
    sub $9000, %rsp
    and $-4096, %rsp
1:
    .rept 2500
    imul %rdi, %rbp
    .endr
    // This far, a jump looks like a tail call.
    jmp 2f
    .skip 8192
2:
    .rept 2500
    imul %rdi, %rbp
    .endr
    mov %rbp, 128(%rsp)
    sub $5000, %rdi
    jg 1b
    mov %rbx, %rsp
    mov 16(%rsp), %rbp
    mov 24(%rsp), %rbx
    add $56, %rsp
    ret
    .size in_register, . - in_register

    .globl on_stack
    .type on_stack, @function
on_stack:
    mov %rsp, %rax
    push %r12
    push %rbp
    sub $200, %rsp
    and $-64, %rsp
    mov %rax, 168(%rsp)
1:
    imul %rdi, %rbp
    mov %rbp, 8(%rsp)
    mov 8(%rsp), %rax
    sub $1, %rdi
    jg 1b
    mov 168(%rsp), %rsi
    mov -16(%rsi), %rbp
    mov -8(%rsi), %r12
    lea (%rsi), %rsp
    ret
    .size on_stack, . - on_stack

    .globl pushes_first
    .type pushes_first, @function
pushes_first:
    push %r15
    push %r12
    push %rbx
    push %rbp
    mov %rsp, %rbp
    sub $200, %rsp
    and $-64, %rsp
1:
    imul %rdi, %rbx
    mov %rbx, 8(%rsp)
    sub $1, %rdi
    jg 1b
    mov %rbp, %rsp
    pop %rbp
    pop %rbx
    pop %r12
    pop %r15
    ret
    .size pushes_first, . - pushes_first

    .section .note.GNU-stack, "", @progbits
