// build.sh makes left.c and right.c of this.
#include "shared.h"

static inline __attribute__((always_inline)) void step(void) {
    shared();
}

FN static void helper(void) {
    step();
}

void SIDE(void) {
    helper();
}
