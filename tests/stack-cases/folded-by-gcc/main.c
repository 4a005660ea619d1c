#include "burn.h"

void cold(long ms) {
    BURN(ms);
}

void really_hot(long ms) {
    BURN(ms);
}

int main(int argc, char **argv) {
    if (argc > 1) {
        cold(argc);
        cold(2 * argc);
    }
    really_hot(100 * argc);
    really_hot(50 * argc);
    return 0;
}
