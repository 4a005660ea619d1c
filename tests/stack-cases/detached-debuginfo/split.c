// dwo_inlined is inlined on purpose: only split.dwo knows its name.
#include "burn.h"

FN static void dwo_leaf(void) {
    BURN(170);
}

static inline __attribute__((always_inline)) void dwo_inlined(void) {
    dwo_leaf();
}

FN static void dwo_outer(void) {
    dwo_inlined();
    __asm__ volatile("nop");
}

int main(void) {
    dwo_outer();
    return 0;
}
