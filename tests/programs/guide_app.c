// The `./app` of the guides: two threads that spend their time in `parse`, with the variables that the guides name.
//
// guide_app serve   prints "ready", then works a little at a time until it is killed
// guide_app ...     works for 80 ms
#include "burn.h"

#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>

volatile long counter;
volatile int queue_length = 101;
static int serving;

// Inlined unless the compiler is told otherwise, as in any real program.
static inline long scan(void) {
    for (int i = 0; i < 300000; i++)
        KEEP(0);
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

FN void parse(int ms) {
    for (long end = scan() + ms; scan() < end;) {
    }
    counter++;
}

FN void *work(void *name) {
    if (name)
        pthread_setname_np(pthread_self(), name);
    do {
        parse(serving ? 2 : 40);
        usleep(serving ? 20000 : 1000);
    } while (serving);
    return 0;
}

int main(int argc, char **argv) {
    serving = argc > 1 && !strcmp(argv[1], "serve");
    pthread_t worker;
    MUST(pthread_create(&worker, 0, work, "worker") == 0);
    if (serving) {
        // Where Yama is on, only a parent could take a snapshot otherwise.
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        puts("ready");
        fflush(stdout);
    }
    work(0);
    return pthread_join(worker, 0);
}
