module ledger;

import core.stdc.time : clock;
import core.volatile : volatileStore;

__gshared uint balance;

struct Account {
    pragma(inline, false) void audit(long until) const {
        while (clock() < until)
            foreach (step; 0 .. 900_000)
                volatileStore(&balance, step);
    }
}

pragma(inline, true) void settle(T)(T until) {
    while (clock() < until)
        foreach (step; 0 .. 800_000)
            volatileStore(&balance, step);
}

void main() {
    Account().audit(150_000);
    settle(300_000L);
}
