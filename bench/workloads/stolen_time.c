// Measures what sampling costs its target, steadily even on a busy machine. It reads the clock for
// one second under a 70 KB stack, and sums the gaps of 1 to 200 us: those are interrupts, while
// longer ones are other programs. Prints the microseconds stolen and the number of gaps.
#include <stdio.h>
#include <string.h>
#include <time.h>

static long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

__attribute__((noinline)) static void watch_clock(void) {
    long ran = 0, stolen = 0, gaps = 0, last = now_ns();
    while (ran + stolen < 1000000000L) {
        long now = now_ns(), step = now - last;
        last = now;
        if (step < 1000) {
            ran += step;
        } else if (step < 200000) {
            stolen += step;
            gaps++;
        }
    }
    fprintf(stderr, "GAP %ld %ld\n", stolen / 1000, gaps);
}

int main(void) {
    volatile char pad[70000];
    memset((void *)pad, 1, sizeof pad);
    watch_clock();
    return pad[5] - 1;
}
