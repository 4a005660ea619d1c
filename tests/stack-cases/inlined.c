// main -> TAG_outer -> TAG_inlined -> TAG_leaf. Only DWARF knows of the inlined call.
#include "burn.h"

#define JOIN2(a, b) a##_##b
#define JOIN(a, b) JOIN2(a, b)

FN static void JOIN(TAG, leaf)(void) {
    BURN(200);
}

static inline __attribute__((always_inline)) void JOIN(TAG, inlined)(void) {
    JOIN(TAG, leaf)();
}

FN static void JOIN(TAG, outer)(void) {
    JOIN(TAG, inlined)();
}

int main(void) {
    JOIN(TAG, outer)();
    return 0;
}
