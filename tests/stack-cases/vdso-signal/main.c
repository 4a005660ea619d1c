#include "burn.h"

#include <signal.h>
#include <sys/time.h>
static volatile sig_atomic_t done;

FN static void poll_clock(void) {
    long end = cpu_us() + 300000;
    struct timespec t;
    do
        for (int i = 0; i < 20000; i++)
            clock_gettime(CLOCK_MONOTONIC, &t);
    while (cpu_us() < end);
}

FN static void handler_leaf(void) {
    BURN(200);
}

FN static void on_timer(int sig) {
    handler_leaf();
    done = 1;
}

FN static void interrupted(void) {
    while (!done) {
    }
}

int main(void) {
    poll_clock();
    struct itimerval once = {.it_value.tv_usec = 10000};
    signal(SIGVTALRM, on_timer);
    MUST(setitimer(ITIMER_VIRTUAL, &once, 0) == 0);
    interrupted();
    return 0;
}
