// A loop of a fixed length in the thread's CPU time: 70% of each round is in `most`, and 30% in `rest`.
//
// Usage: in_step ROUND_NS ROUNDS
// It prints the nanoseconds that each really took, since a stall of the host lengthens one of them.
#include "burn.h"

static inline __attribute__((always_inline)) long cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

// The latest reading of the clock.
static long now;

#define SPIN_UNTIL(end)                         \
    while ((now = cpu_ns()) < (end)) {          \
        for (int i_ = 0; i_ < 10000; i_++) {    \
            __asm__ volatile("" : "+r"(i_));    \
        }                                       \
    }

FN static void most(long end) { SPIN_UNTIL(end) }
FN static void rest(long end) { SPIN_UNTIL(end) }

int main(int count, char **words) {
    MUST(count == 3);
    long round = atol(words[1]), start = now = cpu_ns(), in_most = 0, in_rest = 0;
    for (long left = atol(words[2]); left > 0; left--, start += round) {
        long began = now;
        most(start + round * 7 / 10);
        long between = now;
        rest(start + round);
        in_most += between - began;
        in_rest += now - between;
    }
    printf("%ld %ld\n", in_most, in_rest);
    return 0;
}
