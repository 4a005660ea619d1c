#include "burn.h"

#include <string.h>
#include <sys/mman.h>
// push rbp; mov rbp,rsp; 1: dec rdi; jnz 1b; pop rbp; ret
static const unsigned char loop[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff,
                                     0xcf, 0x75, 0xfb, 0x5d, 0xc3};
// push rbp; mov rbp,rsp; call rdi; pop rbp; ret
static const unsigned char call[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};

FN static void native_leaf(void) {
    BURN(200);
}

FN static void run_loop(void (*f)(long)) {
    long end = cpu_us() + 300000;
    do
        f(1000000);
    while (cpu_us() < end);
}

FN static void run_call(void (*f)(void (*)(void))) {
    f(native_leaf);
}

int main(void) {
    char *p = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), name[64];
    MUST(p != MAP_FAILED);
    memcpy(p, loop, sizeof loop);
    memcpy(p + 4096, call, sizeof call);
    MUST(mprotect(p, 8192, PROT_READ | PROT_EXEC) == 0);
    snprintf(name, sizeof name, "/tmp/perf-%d.map", getpid());
    FILE *m = fopen(name, "w");
    MUST(m);
    fprintf(m, "%lx %zx jit count down\n%lx %zx jit_bridge\n", (long)p, sizeof loop, (long)p + 4096,
            sizeof call);
    fclose(m);
    run_loop((void *)p);
    run_call((void *)(p + 4096));
    return 0;
}
