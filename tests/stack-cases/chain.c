// main -> TAG_outer -> TAG_leaf; TAG and MS come from build.sh.
#include "burn.h"

#define JOIN2(a, b) a##_##b
#define JOIN(a, b) JOIN2(a, b)

FN static void JOIN(TAG, leaf)(void) {
    BURN(MS);
}

FN static void JOIN(TAG, outer)(void) {
    JOIN(TAG, leaf)();
}
#ifdef LIBRARY
FN void lib_entry(void) {
    JOIN(TAG, outer)();
}
#else
int main(int argc, char **argv) {
#ifdef SELF_DELETE
    MUST(unlink(argv[0]) == 0);
#endif
    JOIN(TAG, outer)();
    return 0;
}
#endif
