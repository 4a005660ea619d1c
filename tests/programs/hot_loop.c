// hot_loop: spends 400 ms of CPU time in one loop of crunch, whose lines say so.
#include "burn.h"

static inline __attribute__((always_inline)) unsigned long mix(unsigned long x) {
    return (x ^ x >> 29) * 0x9e3779b97f4a7c15; // in mix
}

FN static unsigned long crunch(unsigned long x, long cold, long hot) {
    for (long i = 0; i < cold; i++) {
        x = x * 3 + 1;
        KEEP(x);
    }
    for (long i = 0; i < hot; i++) { // hot
        x = mix(x + i);              // hot
    }
    return x;
}

int main(void) {
    for (unsigned long x = 1; cpu_us() < 400000;) {
        x = crunch(x, 1000, 1000000); // the call
        KEEP(x);
    }
    return 0;
}
