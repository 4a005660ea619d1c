// A JIT runtime in small, for x86-64. Each argument is a name under which it runs the same code anew.
#include "burn.h"

#include <string.h>
#include <sys/mman.h>

// push rbp; mov rbp,rsp; 1: dec rdi; jnz 1b; pop rbp; ret
static const unsigned char loop[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff,
                                     0xcf, 0x75, 0xfb, 0x5d, 0xc3};

FN static void run(void (*code)(long)) {
    long end = cpu_us() + MS * 1000L;
    do
        code(1000000);
    while (cpu_us() < end);
}

static void announce(void *code, const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "a");
    MUST(map);
    fprintf(map, "%p %#zx %s\r\n", code, sizeof loop, name);
    fclose(map);
}

int main(int argc, char **argv) {
    int access = PROT_READ | PROT_WRITE | PROT_EXEC;
    void *code = mmap(0, 4096, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(code != MAP_FAILED);
    memcpy(code, loop, sizeof loop);
    for (int i = 1; i < argc; i++) {
#ifndef ANNOUNCE_LAST
        announce(code, argv[i]);
#endif
        run(code);
#ifdef ANNOUNCE_LAST
        announce(code, argv[i]);
#endif
    }
    return 0;
}
