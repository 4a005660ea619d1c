<?php
// Makes and frees frames of every kind without end. The test knows who calls whom, and from which line.

function leaf(int $n): int { return $n * 3 + 1; }
function left(int $n): int { return leaf($n) + 1; }
function right(int $n): int { return leaf($n) + 2; }
function compare(int $a, int $b): int { return leaf($a) <=> $b; }
function sorts(): void { $values = [3, 1, 2]; usort($values, 'compare'); }
function inner() { for ($i = 0; $i < 6; $i++) { yield leaf($i); } }
function middle() { yield from inner(); }
function outer() { yield from middle(); }
function steps(Generator $generator): void { $generator->next(); }
function peeks(Generator $generator): void { $generator->send(1); }
function alternates(): void { for ($it = outer(); $it->valid();) { steps($it); peeks($it); } }
function fails(): void { throw new Exception(); }
function catches(): void { try { fails(); } catch (Exception $error) { } }
function evaluates(): void { eval('leaf(1);'); }
function worker(): void { while (true) { leaf(1); Fiber::suspend(); } }
function resumes(Fiber $fiber): void { $fiber->isStarted() ? $fiber->resume() : $fiber->start(); }
function creates(): void { $object = new Mortal(); $object->missing(); }

class Mortal
{
    public function __call($name, $arguments) { leaf(1); }
    public function __destruct() { leaf(2); }
}

function turn(?Fiber $fiber): void
{
    for ($i = 0; $i < 10; $i++) { left($i); right($i); }
    sorts();
    alternates();
    catches();
    evaluates();
    creates();
    $fiber && resumes($fiber);
}

function main(): void
{
    $fiber = PHP_VERSION_ID >= 80100 ? new Fiber('worker') : null;
    $jit = function_exists('opcache_get_status') && (opcache_get_status(false)['jit']['on'] ?? false);
    for ($i = 0; true; $i++) { turn($fiber); if ($i === 0) { echo $jit ? "jit\n" : "", "ready\n"; } }
}

main();
