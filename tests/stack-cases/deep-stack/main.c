#include "burn.h"

FN static void deep_leaf(void) {
    BURN(250);
}

FN static void deep(int n) {
    char pad[64];
    KEEP(pad);
    if (n > 1)
        deep(n - 1);
    else
        deep_leaf();
    KEEP(pad);
}

FN static void huge_leaf(void) {
    BURN(250);
}

FN static void huge(int n) {
    char pad[1000] = {0};
    KEEP(pad);
    if (n > 1)
        huge(n - 1);
    else
        huge_leaf();
    KEEP(pad);
}

int main(void) {
    deep(200);
    huge(200);
    return 0;
}
