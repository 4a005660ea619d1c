section .note.GNU-stack noalloc noexec nowrite progbits
section .text

%macro SQUARE 0
    jmp %%square
%%square:
    imul rax, rax
%endmacro

global blur
blur:
    push r12
.pixel:
    SQUARE
    sub rdi, 1
    ja .pixel
    pop r12
    ret
