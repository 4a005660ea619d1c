// restless [ROUNDS]: a light target that always has something to sample, watch and trace. One thread
// works a little, adds to `rounds` and sleeps, over and over. The main one prints "ready", and
// answers each line of input with "alive" once the other has made another round.
//
// With ROUNDS, it reads no input and exits with status 7 after that many rounds.
#include "burn.h"

#include <pthread.h>

volatile long rounds;

FN static void work(void) {
    for (long end = cpu_us() + 300; cpu_us() < end;)
        for (int i = 0; i < 20000; i++) KEEP(0);
}

FN static void *repeat(void *unused) {
    for (;; rounds++) {
        work();
        usleep(1000);
    }
    return unused;
}

int main(int count, char **arguments) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, repeat, NULL) == 0);
    if (count > 1) {
        while (rounds < atol(arguments[1])) usleep(1000);
        return 7;
    }
    puts("ready");
    for (char line[32]; fflush(stdout), fgets(line, sizeof line, stdin); puts("alive"))
        for (long before = rounds; rounds == before;) usleep(200);
}
