#include "burn.h"
#include <string.h>
#include <sys/mman.h>

// dec rdi; jnz back. It lies at the same place in all three functions.
#define LOOP "\x48\xff\xcf\x75\xfb"
#define NOPS "\x90\x90\x90\x90"

static const char SHAPES[][20] = {
    // push rbp; mov rbp, rsp; sub rsp, 16; LOOP; leave; ret
    "\x55\x48\x89\xe5\x48\x83\xec\x10" LOOP "\xc9\xc3",
    // LOOP; ret
    NOPS NOPS LOOP "\xc3",
    // sub rsp, 24; LOOP; add rsp, 24; ret
    NOPS "\x48\x83\xec\x18" LOOP "\x48\x83\xc4\x18\xc3",
};

FN static void nothing(void) {
}

static void (*volatile pointer)(void) = nothing;

// These two leave return addresses at different depths below their caller.
FN static void litter(void) {
    pointer();
}

FN static void litter_deeper(void) {
    char room[8];
    KEEP(room);
    pointer();
}

FN static void run(void *page, const char *shape) {
    memcpy(page, shape, sizeof SHAPES[0]);
    for (long end = cpu_us() + 7000; cpu_us() < end;) {
        litter();
        litter_deeper();
        ((void (*)(long))page)(200000);
    }
}

int main(void) {
    int rights = PROT_READ | PROT_WRITE | PROT_EXEC;
    void *page = mmap(0, 4096, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(page != MAP_FAILED);
    for (int turn = 0; turn < 45; turn++)
        run(page, SHAPES[turn % 3]);
    return 0;
}
