// `caller_a` only ever reaches `leaf_a`, and `caller_b` only `leaf_b`, over more stack than a
// sample holds. No register or variable on the stack tells the two descents apart.
//
// Usage: two_callers recursion|frame|descent MICROSECONDS_OF_A_CYCLE MILLISECONDS_IN_ALL
#include "burn.h"
#include <string.h>

static long cycle_us;
static int is_second, in_one_frame, works_on_the_way;

#define SPIN(us)                                    \
    for (long end = cpu_us() + (us); cpu_us() < end;) \
        for (int i = 0; i < 10000; i++)             \
    __asm__ volatile("")

FN static void leaf_a(void) {
    SPIN(cycle_us * 7 / 10);
}

FN static void leaf_b(void) {
    SPIN(cycle_us * 3 / 10);
}

FN static void recurse(int levels) {
    char pad[256] = {0};
    KEEP(pad);
    // Samples on the way down show the first caller to a profiler that joins stacks.
    if (works_on_the_way && !is_second)
        SPIN(300);
    if (levels > 0)
        recurse(levels - 1);
    else
        (is_second ? leaf_b : leaf_a)();
    KEEP(pad);
}

FN static void large_frame(void) {
    char pad[128 << 10];
    KEEP(pad);
    (is_second ? leaf_b : leaf_a)();
    KEEP(pad);
}

#define CALLER(name, second)                           \
    FN static void name(void) {                        \
        is_second = second;                            \
        in_one_frame ? large_frame() : recurse(400);   \
        KEEP(0);                                       \
    }

CALLER(caller_a, 0)
CALLER(caller_b, 1)

int main(int argc, char **argv) {
    MUST(argc == 4);
    in_one_frame = strcmp(argv[1], "frame") == 0;
    works_on_the_way = strcmp(argv[1], "descent") == 0;
    cycle_us = atol(argv[2]);
    for (long end = cpu_us() + 1000 * atol(argv[3]); cpu_us() < end;) {
        caller_a();
        caller_b();
    }
    return 0;
}
