// Takes many sleeps that are shorter than a sampling period, between stretches of work.
#include "burn.h"

static volatile long done;

FN void nap(void) {
    usleep(300);
    done++;
}

FN void work(void) {
    for (int step = 0; step < 300000; step++)
        done++;
}

int main(void) {
    for (int round = 0; round < 1000; round++) {
        nap();
        work();
    }
}
