<?php
// `caller_a` only ever reaches `leaf_a`, and `caller_b` only `leaf_b`, through the same function and C function.
//
// Usage: two_callers.php MICROSECONDS_OF_A_CALL MILLISECONDS_IN_ALL

function leaf_a($rounds) { for ($sum = 0; $rounds > 0; $rounds--) $sum += $rounds % 7; return $sum; }
function leaf_b($rounds) { for ($sum = 0; $rounds > 0; $rounds--) $sum += $rounds % 7; return $sum; }
function shared($leaf, $rounds) { return array_map($leaf, [$rounds]); }
function caller_a($rounds) { return shared('leaf_a', $rounds); }
function caller_b($rounds) { return shared('leaf_b', $rounds); }

function now() {
    $usage = getrusage();
    return $usage['ru_utime.tv_sec'] + $usage['ru_utime.tv_usec'] / 1e6;
}

$rounds = 100 * (int) $argv[1];
for ($finish = now() + $argv[2] / 1000; now() < $finish;) {
    for ($index = 0; $index < 100; $index++) {
        in_array($index % 10, [2, 5, 8]) ? caller_b($rounds) : caller_a($rounds);
    }
}
