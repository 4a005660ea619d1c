#include "burn.h"
#include <pthread.h>

// Calls `job` on the stack that ends at `top`. Its table leads back through rbp.
void call_on(void (*job)(void), void *top);
__asm__(".text\n"
        ".type call_on, @function\n"
        "call_on:\n"
        "    .cfi_startproc\n"
        "    push %rbp\n"
        "    .cfi_def_cfa_offset 16\n"
        "    .cfi_offset rbp, -16\n"
        "    mov %rsp, %rbp\n"
        "    .cfi_def_cfa_register rbp\n"
        "    mov %rsi, %rsp\n"
        "    call *%rdi\n"
        "    leave\n"
        "    .cfi_def_cfa rsp, 8\n"
        "    ret\n"
        "    .cfi_endproc\n"
        ".size call_on, . - call_on");

static char spare[1 << 18] __attribute__((aligned(16)));

FN static void parse_job(void) {
    BURN(40);
}

FN static void check_job(void) {
    BURN(80);
}

FN static void grow(void (*job)(void)) {
    call_on(job, spare + sizeof spare / 2);
}

FN static void parse(void) {
    grow(parse_job);
}

FN static void check(void) {
    grow(check_job);
}

FN static void *compile(void *unused) {
    parse();
    check();
    return 0;
}

int main(void) {
    for (int i = 0; i < 3; i++) {
        pthread_t thread;
        MUST(pthread_create(&thread, 0, compile, 0) == 0 && pthread_join(thread, 0) == 0);
    }
    return 0;
}
