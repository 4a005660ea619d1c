#include "burn.h"

#include <dlfcn.h>
#include <pthread.h>
static pthread_t leader;

FN static void brief_leaf(void) {
    BURN(5);
}

FN static void *brief(void *unused) {
    brief_leaf();
    return 0;
}

FN static void *survivor(void *path) {
    MUST(pthread_join(leader, 0) == 0);
    void *h = dlopen(path, RTLD_NOW), *f;
    MUST(h && (f = dlsym(h, "lib_entry")));
    ((void (*)(void))f)();
    for (int i = 0; i < 50; i++) {
        pthread_t t;
        MUST(pthread_create(&t, 0, brief, 0) == 0);
        pthread_join(t, 0);
    }
    return 0;
}

int main(int argc, char **argv) {
    pthread_t t;
    leader = pthread_self();
    MUST(argc == 2 && pthread_create(&t, 0, survivor, argv[1]) == 0);
    pthread_exit(0);
}
