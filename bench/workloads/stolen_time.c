// stolen_time BYTES: measures what sampling costs its target, steadily even on a busy machine. It
// reads the clock for one second under that much stack, and sums the gaps of 1 to 200 us: those are
// interrupts, while longer ones are other programs. Prints their share of the time.
#include "burn.h"

#include <string.h>

static long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static FN double stolen_share(void) {
    long ran = 0, stolen = 0, last = now_ns();
    while (ran + stolen < 1000000000L) {
        long now = now_ns(), step = now - last;
        last = now;
        if (step < 1000)
            ran += step;
        else if (step < 200000)
            stolen += step;
    }
    return (double)stolen / (ran + stolen);
}

int main(int argc, char **argv) {
    MUST(argc == 2);
    char pad[atol(argv[1]) + 1];
    memset(pad, 1, sizeof pad);
    KEEP(pad);
    printf("%f\n", stolen_share());
}
