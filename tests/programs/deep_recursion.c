// Recurses past 64 KB in the way that its argument names, and gives every stack away: it spins in
// the one of 64 leaves that a hash of its frame-pointer chain selects. It prints their addresses.
//
// It runs for a second. Given a seed too, it takes 3,000 page faults in its leaves instead, evenly
// spread over its work, so that a recording of those has the same samples on every machine.
//
// All state is global, so that no argument or register tells one call from another.
// Every function starts its own 64 bytes, so that no other is taken for a leaf.
// flags: -fno-omit-frame-pointer -fno-optimize-sibling-calls -fno-pie -no-pie -falign-functions=64
#include "burn.h"
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

// About a third of a millisecond.
#define ROUNDS_PER_FAULT 1000000

static volatile char resident, *page = &resident;
static long faults_left, page_size, rounds_left;

#define EIGHT(f, high) f(high##0) f(high##1) f(high##2) f(high##3) f(high##4) f(high##5) f(high##6) f(high##7)
#define ALL(f) EIGHT(f, 0) EIGHT(f, 1) EIGHT(f, 2) EIGHT(f, 3) EIGHT(f, 4) EIGHT(f, 5) EIGHT(f, 6) EIGHT(f, 7)
#define LEAF(n) \
    FN __attribute__((aligned(64))) static void leaf_##n(int rounds) { \
        (void)*page; \
        while (rounds--) \
            __asm__ volatile(""); \
    }
#define ADDRESS(n) leaf_##n,
ALL(LEAF)
static void (*const leaves[])(int) = {ALL(ADDRESS)};

static void *main_frame;
static uint64_t seed = 1;
static int depth, goal, first_kind, kinds, rounds, fuel;

static inline int below(int limit) {
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (seed >> 33) % limit;
}

// Hashes the return addresses from this function's up to the one into `main`.
FN static void work(void) {
    uint32_t hash = 0;
    for (void **frame = __builtin_frame_address(0); frame != main_frame; frame = frame[0])
        hash = (hash ^ (uint32_t)(uintptr_t)frame[1]) * 2654435761u + (hash >> 15);
    if (faults_left && (rounds_left -= rounds) < 0) {
        rounds_left += ROUNDS_PER_FAULT;
        faults_left--;
        page += page_size;
    }
    leaves[hash >> 26](rounds);
}

static void (*const steps[6])(void);

// Heads for the goal. While there is fuel, meeting it sets a new one, above or below.
static inline int goes_deeper(void) {
    if (depth == goal)
        goal = fuel-- > 0 ? 1 + below(200) : 0;
    return depth < goal;
}

#define STEP(name, size) \
    FN static void name(void) { \
        char pad[size]; \
        KEEP(pad); \
        depth++; \
        work(); \
        while (goes_deeper()) \
            steps[first_kind + below(kinds)](); \
        depth--; \
    }
STEP(small, 100)
STEP(medium, 700)
STEP(large, 1500)
STEP(huge, 4000)
STEP(left, 1000)
STEP(right, 1000)
static void (*const steps[6])(void) = {small, medium, large, huge, left, right};

#define OUTER(name) \
    FN static void name(void) { \
        steps[first_kind](); \
    }
OUTER(outer_a)
OUTER(outer_b)

int main(int argc, char **argv) {
    MUST(argc == 2 || argc == 3);
    if (argc == 3) {
        seed = atol(argv[2]);
        faults_left = 3000;
        page_size = getpagesize();
        size_t size = (faults_left + 1) * page_size;
        char *pages = mmap(0, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        MUST(pages != MAP_FAILED);
        madvise(pages, size, MADV_NOHUGEPAGE);
        page = pages;
    }
    main_frame = __builtin_frame_address(0);
    for (int leaf = 0; leaf < 64; leaf++)
        printf("%lu\n", (unsigned long)leaves[leaf]);
    // "varied" mixes frames of four sizes, and "alike" two functions with equal frames. In
    // "twins" only the outermost caller differs between descents.
    int is_varied = !strcmp(argv[1], "varied"), is_twins = !strcmp(argv[1], "twins");
    first_kind = is_varied ? 0 : 4;
    kinds = is_varied ? 4 : is_twins ? 1 : 2;
    for (long end = cpu_us() + 1000000; argc == 3 ? faults_left : cpu_us() < end;) {
        goal = 200;
        fuel = is_twins ? 0 : 6;
        rounds = 10000 << below(5);
        (below(2) ? outer_a : outer_b)();
    }
    return 0;
}
