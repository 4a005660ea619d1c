    .text
    .globl mix
mix:
    push %rbx
    mov %rdi, %rbx
channels:
    imul %rax, %rax
    sub $1, %rbx
    ja channels
    call clamp
    pop %rbx
    ret

    .p2align 4
clamp:
    imul %rax, %rax
again:
    imul %rax, %rax
    sub $1, %rdi
    ja again
    ret

    .section .note.GNU-stack, "", @progbits
