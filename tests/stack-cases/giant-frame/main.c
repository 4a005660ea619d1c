#include "burn.h"
#include <string.h>

FN static void leaf(void) {
    BURN(300);
}

FN static void untouched(void) {
    char buffer[48000];
    KEEP(buffer);
    leaf();
}

FN static void giant(void) {
    char buffer[300000];
    memset(buffer, 1, sizeof buffer);
    KEEP(buffer);
    leaf();
}

int main(void) {
    untouched();
    giant();
    return 0;
}
