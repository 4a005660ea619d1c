// Two threads, recursion and a function with two callers: something for each view of a profile.
#include "burn.h"
#include <pthread.h>

// clang-format off
FN void lex(void) { BURN(12); } // </script>
FN void print(void) { BURN(10); }
// clang-format on

FN void parse(int depth) {
    BURN(2);
    if (depth > 0)
        parse(depth - 1);
    else
        lex();
    KEEP(&depth);
}

FN void *help(void *unused) {
    pthread_setname_np(pthread_self(), "helper");
    for (int round = 0; round < 5; round++)
        lex();
    return unused;
}

int main(void) {
    pthread_t helper;
    MUST(pthread_create(&helper, NULL, help, NULL) == 0);
    for (int round = 0; round < 12; round++) {
        parse(3);
        print();
    }
    return pthread_join(helper, NULL);
}
