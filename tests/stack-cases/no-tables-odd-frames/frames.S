#define FUNCTION(name) .globl name; .type name, @function; name:
#define END(name) .size name, . - name
#define SPIN mov $1000000, %ecx; 1: dec %ecx; jnz 1b

    .text
// Has a table, which needs the stack pointer that `realigned` was called with.
FUNCTION(between)
    .cfi_startproc
    sub $8, %rsp
    .cfi_def_cfa_offset 16
    call realigned
    add $8, %rsp
    .cfi_def_cfa_offset 8
    ret
    .cfi_endproc
END(between)

FUNCTION(realigned)
    lea 8(%rsp), %r10
    and $-64, %rsp
    push -8(%r10)
    push %rbp
    mov %rsp, %rbp
    push %r10
    sub $8, %rsp
    call leaf
    mov -8(%rbp), %r10
    leave
    lea -8(%r10), %rsp
    ret
END(realigned)

FUNCTION(switches)
    push $0
    SPIN
    lea 2f(%rip), %rax
    add %rcx, %rax
    jmp *%rax
2:  pop %rax
    ret
END(switches)

FUNCTION(passes_rbp)
    SPIN
    push %rbp
    push %rbp
    add $8, %rsp
    pop %rbp
    ret
END(passes_rbp)

    .section .note.GNU-stack, "", @progbits
