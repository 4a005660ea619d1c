// Succeeds if the return addresses on its stack carry a signature, as with pointer authentication.
// flags: -fno-omit-frame-pointer
#include "burn.h"

// A signature has 7 bits or more and depends on the stack pointer; at one depth it may be zero.
FN static int any_signed(int depth) {
    void *volatile *frame = __builtin_frame_address(0);
    int deeper = depth > 0 && any_signed(depth - 1);
    return deeper | (frame[1] != __builtin_return_address(0));
}

int main(void) {
    return !any_signed(8);
}
