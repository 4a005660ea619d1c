// Compiled only for its symbols, which use as much of C++20's mangling as they can.
#include <compare>
#include <functional>
#include <string>
#include <tuple>

template <class... T> void use(T&&...) {}

namespace ns {
struct Shape {
    int sides;
    int corners[3];
    Shape(int) {}
    template <class T> Shape(T, T) {}
    virtual ~Shape() {}
    virtual Shape* clone() const { return nullptr; }
    int area(int) const& noexcept { return 0; }
    int moved() volatile&& { return 0; }
    operator bool() const { return true; }
    template <class T> operator T*() const { return nullptr; }
    template <class T> bool operator<(T) const { return true; }
    auto operator<=>(const Shape&) const { return std::strong_ordering::equal; }
    static void* operator new[](std::size_t) noexcept { return nullptr; }
};
struct Named {
    virtual ~Named() {}
    [[gnu::abi_tag("v2")]] virtual std::string name() { return {}; }
};
struct Square : Named, virtual Shape {
    Square() : Shape(4) {}
    Square* clone() const override { return nullptr; }
};
struct Cube : Square {
    Cube() : Shape(6) {}
};
struct Heir : Shape {
    using Shape::Shape;
};
enum class Colour { red, green };
struct Point {
    int x, y;
};
inline auto twice = [](auto value) { return value + value; };
}  // namespace ns

namespace {
void hidden(char8_t, char16_t, wchar_t, __int128, long double, _Complex float, ...) {}
}
thread_local std::string per_thread;
int operator""_km(unsigned long long) { return 0; }

void functions(int (*)(char), void (&)() noexcept, int* (*(*)(long))(short), int (*(&)[2])()) {}
void arrays(const int (&)[2][3], char (*)[], int (&(*)())[4], float __attribute__((vector_size(16)))) {}
void members(int ns::Shape::*, int (ns::Shape::*)(int) const&, int (ns::Shape::*)[3], int* __restrict*) {}

template <class T> struct Trait {
    static constexpr bool value = true;
    template <class U> using Same = U;
};
template <bool> struct If {};
template <class T> concept Small = sizeof(T) <= 8;

template <auto...> void values() {}
template <template <class> class C, class T> void wrapped(C<T>) {}
template <class T> void constant(const T&, const T*) {}
template <class T, int N> void sized(T (&)[N], If<(N > 1)>, If<!Trait<T>::value || N % 2>) {}
template <Small T> requires(sizeof(T) > 1) void constrained(T, Small auto) {}
template <class... T> void folds(If<(Small<T> && ...)>, If<(0 + ... + sizeof(T)) == 5>, T...) {}
template <class... T> void counted(If<sizeof...(T) == 2>, std::tuple<T*...>) {}
template <class T> struct Is {};
template <class T> void casts(Is<decltype(static_cast<long>(T()) + (char)T(1))>, Is<decltype(T{1})>) {}
template <class T> void made(Is<decltype(new T(1))>, Is<decltype(::new T)>, If<alignof(T) == 4>) {}
template <class T> void picked(Is<decltype(T() ? std::declval<T*>()[0]++ : --*std::declval<T*>())>) {}
template <class T> void called(Is<decltype(std::declval<T>().area(1) + std::declval<T*>()->sides)>) {}
template <class T> auto returned(T value) -> decltype(value + 1) { return value; }

inline int lambdas(int given = [] { return 1; }()) {
    static std::string kept;
    struct Local {
        static void run() {}
    };
    Local::run();
    auto outer = [&](int) mutable { return [](auto&&... all) { use(all...); }(1, kept); };
    outer(1);
    []<class T>(T, auto) {}(1, 'a');
    return std::function<int()>([given] { return given; })();
}

int main() {
    ns::Cube cube;
    ns::Heir heir(1), other(1, 2);
    use(bool(heir), static_cast<char*>(heir), heir < 1, heir <=> other, new ns::Heir[1]{1});
    use(&hidden, &ns::Shape::area, &ns::Shape::moved, per_thread, lambdas(), ns::twice(1));
    values<1, -2L, 3U, 'a', true, nullptr, ns::Colour::green, &ns::Shape::sides, &ns::Shape::area>();
    values<ns::Point{1, 2}, 1.5, &functions, &operator""_km>();
    values<>();
    wrapped(Trait<int>());
    constant<const int>(1, nullptr);
    constant("text", &"text");
    sized(heir.corners, {}, {});
    constrained(1, 'a');
    folds<int, char>({}, {}, 1, 'a');
    counted<int, char>({}, {});
    casts<int>({}, {});
    made<int>({}, {}, {});
    picked<int>({});
    called<ns::Shape>({});
    return returned(0);
}
