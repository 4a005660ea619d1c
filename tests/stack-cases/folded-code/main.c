#include "burn.h"

#ifdef PRIVATE
#define TWIN static __attribute__((noinline))
#else
#define TWIN FN
#endif

TWIN void cold(long ms) {
    BURN(ms);
}

TWIN void really_hot(long ms) {
    BURN(ms);
}

// One function with two names, which is not folded code.
FN void outer(long ms) {
    really_hot(ms);
}

void outer_alias(long ms) __attribute__((weak, alias("outer")));

int main(int argc, char **argv) {
    if (argc > 1)
        cold(argc);
    outer(120);
    return 0;
}
