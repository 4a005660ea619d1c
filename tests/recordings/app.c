// The program in recorded.data and recorded-z.data: two threads, an inlined call and a sleep.
#include "burn.h"

#include <pthread.h>

static inline __attribute__((always_inline)) void inlined(void) { BURN(8); }

FN void *worker(void *unused) {
    inlined();
    return unused;
}

FN void sleeps(void) { MUST(usleep(10000) == 0); }

int main(void) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, worker, NULL) == 0);
    MUST(pthread_join(thread, NULL) == 0);
    sleeps();
    BURN(6);
}
