// Profiles its own work and prints each stack, with handles that free themselves.
//
//     c++ -g profile_self.cpp $(pkg-config --cflags --libs sampan)
#include <sampan.h>

#include <ctime>
#include <iostream>
#include <memory>
#include <stdexcept>

template <typename Handle> using Owned = std::unique_ptr<Handle, sampan_status (*)(Handle *)>;

// Throws at a failure, and gives false at the end of a list.
static bool check(sampan_status status) {
    if (status < 0) throw std::runtime_error(sampan_error_message());
    return status == SAMPAN_OK;
}

namespace demo {
__attribute__((noinline)) void work() {
    volatile unsigned long sum = 0;
    for (std::clock_t end = std::clock() + CLOCKS_PER_SEC / 5; std::clock() < end;)
        for (unsigned long i = 0; i < 1000000; i++) sum = sum + i;
}
} // namespace demo

static Owned<sampan_profile> profile_of(void (*work)()) {
    sampan_recorder *started;
    check(sampan_recorder_start(0, &started));
    Owned<sampan_recorder> recorder(started, sampan_recorder_free);
    work();
    sampan_profile *profile;
    check(sampan_recorder_stop(recorder.get(), &profile));
    return {profile, sampan_profile_free};
}

int main() try {
    auto profile = profile_of(demo::work);
    auto stack = SAMPAN_INIT(sampan_stack);
    auto frame = SAMPAN_INIT(sampan_frame);
    for (size_t i = 0; check(sampan_profile_get_stack(profile.get(), i, &stack)); i++) {
        std::cout << stack.samples;
        for (size_t depth = 0; check(sampan_profile_get_frame(profile.get(), stack.id, depth, &frame)); depth++)
            std::cout << (depth ? " < " : "\t") << frame.function;
        std::cout << '\n';
    }
    return 0;
} catch (const std::exception &error) {
    std::cerr << "profile_self: " << error.what() << '\n';
    return 1;
}
