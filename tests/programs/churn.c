// Makes and drops one thing after another, so that at any moment there is at most one.
//
// usage: churn KIND SECONDS, where KIND is
//   jit     a page of generated code, each at a new address
//   jitmap  the same, with a line in the perf map for each
//   dl      the library a.so or b.so of the working folder, whose function "entry" it calls
//   proc    a child process
//   thr     a thread
#include "generated_code.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

FN static void *work(void *unused) {
    for (int i = 0; i < 1500000; i++)
        KEEP(unused);
    return NULL;
}

FN static void generate(long turn, FILE *map) {
    Loop *loop = generate_loop((char *)0x2000000000 + turn * 8192);
    if (map) {
        char name[64];
        snprintf(name, sizeof name, "compiled_function_%ld", turn);
        list_loop(map, loop, name);
        fflush(map);
    }
    loop(400000);
    munmap(loop, 4096);
}

FN static void load(long turn) {
    void *library = dlopen(turn % 2 ? "./a.so" : "./b.so", RTLD_NOW);
    MUST(library);
    ((Loop *)dlsym(library, "entry"))(300000);
    dlclose(library);
}

FN static void start_process(void) {
    if (fork() == 0) {
        execl("/proc/self/exe", "child", NULL);
        _exit(1);
    }
    wait(NULL);
}

FN static void start_thread(void) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, work, NULL) == 0);
    pthread_join(thread, NULL);
}

int main(int argc, char **argv) {
    if (strcmp(argv[0], "child") == 0)
        return work(NULL) != NULL;
    MUST(argc == 3);
    const char *kind = argv[1];
    FILE *map = strcmp(kind, "jitmap") == 0 ? fopen(perf_map_path(), "w") : NULL;
    double end = seconds() + atof(argv[2]);
    for (long turn = 0; seconds() < end; turn++) {
        if (strncmp(kind, "jit", 3) == 0)
            generate(turn, map);
        else if (strcmp(kind, "dl") == 0)
            load(turn);
        else if (strcmp(kind, "proc") == 0)
            start_process();
        else
            start_thread();
    }
    if (map)
        unlink(perf_map_path());
    return 0;
}
