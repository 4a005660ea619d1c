#include "burn.h"

namespace TAG {
template <typename T> struct Shape {
    FN void area(T scale) const {
        BURN(scale);
    }
    __attribute__((always_inline)) void operator()() const {
        area(120);
    }
};
} // namespace TAG

int main() {
    TAG::Shape<int>{}();
    return 0;
}
