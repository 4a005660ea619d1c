// Two functions that each take 400 page faults, with a known number of instructions for each.
// A step of their loop is two instructions on aarch64.
#include "burn.h"

#include <sys/mman.h>

#define PAGES 400

#ifdef __aarch64__
#define SPIN(left) __asm__ volatile("1: subs %0, %0, #1\n b.ne 1b" : "+r"(left) : : "cc")
#else
#define SPIN(left) while (--left) __asm__ volatile("" : "+r"(left))
#endif

#define JOB(name, steps)                                  \
    FN void name(volatile char *memory, long page) {      \
        for (long index = 0; index < PAGES; index++) {    \
            memory[index * page] = 1;                     \
            long left = steps;                            \
            SPIN(left);                                   \
        }                                                 \
    }

JOB(dense, 500000)
JOB(sparse, 1500000)

int main(void) {
    long page = sysconf(_SC_PAGESIZE), size = 2 * PAGES * page;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(memory != MAP_FAILED);
    // A huge page would take one fault for all. Not every kernel has them, so this may fail.
    madvise(memory, size, MADV_NOHUGEPAGE);
    dense(memory, page);
    sparse(memory + PAGES * page, page);
}
