// A counting loop as machine code with a frame pointer, and the perf map that names its copies.
#ifndef GENERATED_CODE_H
#define GENERATED_CODE_H

#include "burn.h"

#include <string.h>
#include <sys/mman.h>

#ifdef __x86_64__
// push rbp; mov rbp, rsp; 1: dec rdi; jnz 1b; pop rbp; ret
static const unsigned char LOOP[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff,
                                     0xcf, 0x75, 0xfb, 0x5d, 0xc3};
#else
// stp x29, x30, [sp, #-16]!; mov x29, sp; 1: subs x0, x0, #1; b.ne 1b; ldp x29, x30, [sp], #16; ret
static const unsigned LOOP[] = {0xa9bf7bfd, 0x910003fd, 0xf1000400,
                                0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
#endif

typedef void Loop(long turns);

// Maps a page with the loop, at `address` if that is free.
static inline Loop *generate_loop(void *address) {
    int access = PROT_READ | PROT_WRITE | PROT_EXEC;
    char *page = mmap(address, 4096, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(page != MAP_FAILED);
    memcpy(page, LOOP, sizeof LOOP);
    __builtin___clear_cache(page, page + sizeof LOOP);
    return (Loop *)page;
}

static inline const char *perf_map_path(void) {
    static char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    return path;
}

static inline void list_loop(FILE *map, Loop *loop, const char *name) {
    fprintf(map, "%lx %zx %s\n", (unsigned long)loop, sizeof LOOP, name);
}

#endif
