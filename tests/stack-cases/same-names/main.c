#include "shared.h"

void left(void), right(void);

FN void leaf(void) {
    BURN(120);
}

int main(void) {
    left();
    right();
    return 0;
}
