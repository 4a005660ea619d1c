#include "burn.h"

#include <string.h>
#include <sys/mman.h>

enum { PAGE = 65536 };

// The section is one whole page, whatever the size of a page.
#define MOVED FN __attribute__((section("moved"), no_reorder))
extern char __start_moved[], __start_spare[], __stop_spare[];

MOVED __attribute__((aligned(PAGE))) static void moved_leaf(void) {
    BURN(200);
}

MOVED static void moved_outer(void) {
    moved_leaf();
}

MOVED __attribute__((aligned(PAGE), used)) static void end_of_page(void) {}

FN __attribute__((section("spare"), used)) static void spin(long steps) {
    while (steps--)
        KEEP(steps);
}

FN static void replace_page(const void *code, size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    MUST(mmap(__start_moved, PAGE, PROT_READ | PROT_WRITE, flags, -1, 0) == __start_moved);
    memcpy(__start_moved, code, size);
    MUST(mprotect(__start_moved, PAGE, PROT_READ | PROT_EXEC) == 0);
    __builtin___clear_cache(__start_moved, __start_moved + size);
}

FN static void run_other_code(void) {
    for (long end = cpu_us() + 200000; cpu_us() < end;)
        ((void (*)(long))__start_moved)(300000);
}

int main(void) {
    static char copy[PAGE];
    replace_page(memcpy(copy, __start_moved, PAGE), PAGE);
    moved_outer();
    replace_page(__start_spare, __stop_spare - __start_spare);
    run_other_code();
    return 0;
}
