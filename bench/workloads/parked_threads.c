// parked_threads SECONDS: 99 threads sleep 20 frames deep, while the main thread wakes every 200 us
// and prints, in microseconds, each gap over 1 ms: the time for which something stopped it.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000L + now.tv_nsec / 1000;
}

__attribute__((noinline)) int descend(int depth) {
    volatile int kept = depth;
    if (depth)
        descend(depth - 1);
    else
        while (pause()) {
        }
    return kept;
}

static void *park(void *unused) {
    descend(20);
    return unused;
}

int main(int argc, char **argv) {
    for (int i = 0; i < 99; i++) {
        pthread_t thread;
        pthread_create(&thread, 0, park, 0);
    }
    long last = now_us(), end = last + (argc > 1 ? atol(argv[1]) : 1) * 1000000L;
    while (last < end) {
        usleep(200);
        long now = now_us();
        if (now - last > 1000) {
            printf("%ld\n", now - last);
            fflush(stdout);
            now = now_us();
        }
        last = now;
    }
}
