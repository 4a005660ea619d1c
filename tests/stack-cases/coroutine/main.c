#include "burn.h"

#include <ucontext.h>

FN static void leaf(void) {
    BURN(100);
}

FN static void coroutine(void) {
    leaf();
}

int main(void) {
    static char stack[1 << 16];
    static ucontext_t outside, inside;
    MUST(getcontext(&inside) == 0);
    inside.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    inside.uc_link = &outside;
    makecontext(&inside, coroutine, 0);
    MUST(swapcontext(&outside, &inside) == 0);
    return 0;
}
