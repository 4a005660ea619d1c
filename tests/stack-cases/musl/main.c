#include "burn.h"
#include <pthread.h>
#include <signal.h>

FN static void main_leaf(void) {
    BURN(150);
}

FN static void *thread_leaf(void *unused) {
    BURN(150);
    return 0;
}

FN static void handler(int signal) {
    BURN(150);
}

int main(void) {
    pthread_t thread;
    main_leaf();
    MUST(pthread_create(&thread, 0, thread_leaf, 0) == 0 && pthread_join(thread, 0) == 0);
    signal(SIGUSR1, handler);
    return raise(SIGUSR1);
}
