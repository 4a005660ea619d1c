// Work for g++: regular expressions, containers and variants, instantiated for several types.
#include <algorithm>
#include <functional>
#include <iostream>
#include <map>
#include <regex>
#include <unordered_map>
#include <variant>

template <int N> struct T {
    int v;
    std::string s;

    bool operator<(const T &o) const {
        return v < o.v;
    }
};

template <int N> long f(int x) {
    std::vector<T<N>> v;
    std::map<T<N>, int> m;
    for (int i = 0; i < x; i++) {
        v.push_back({i * N % 7, std::to_string(i)});
        m[v.back()]++;
    }
    std::sort(v.begin(), v.end());
    std::variant<T<N>, int> q = v[0];
    long r = std::visit([](auto &&a) { return (long)sizeof a; }, q) + m.size();
    if constexpr (N > 0)
        r += f<N - 1>(x);
    return r;
}

int main(int c, char **v) {
    std::regex r(v[0]);
    std::cout << f<1>(c) << std::regex_match("abc", r);
}
