<?php
// Pauses under each kind of frame.

namespace App\Größe;

require __DIR__ . '/pause.php';

function café(): void
{
    pause('function');
}

trait Greets
{
    public function greet(): void
    {
        pause('trait');
    }
}

class Shape
{
    use Greets;

    public static function make(): void
    {
        (new Square())->aMethodWhoseNameIsLongerThanWhatOneRoundOfTheRecipeDigests();
    }

    public function aMethodWhoseNameIsLongerThanWhatOneRoundOfTheRecipeDigests(): void
    {
        $closure = function () {
            pause('methods');
        };
        $closure();
    }

    public function load(): void
    {
        include __DIR__ . '/included.php';
    }

    public function __call($name, $arguments)
    {
        pause('__call');
    }

    public function __get($name)
    {
        pause('__get');
    }
}

class Square extends Shape
{
}

class Mortal
{
    public function __destruct()
    {
        pause('destructor');
    }
}

class Once extends \ArrayIterator
{
    public function current(): mixed
    {
        pause('yield from an iterator');
        return 1;
    }
}

function leaf(string $label)
{
    yield 1;
    pause($label);
    yield 2;
}

function delegate(iterable $inner)
{
    yield from $inner;
}

function drain(iterable $values): void
{
    foreach ($values as $value) {
    }
}

function recurse(int $depth, string $label): void
{
    $depth ? recurse($depth - 1, $label) : pause($label);
}

function in_fiber(): void
{
    pause('new fiber');
    \Fiber::suspend();
    array_map(fn () => pause('resumed fiber'), [1]);
}

pause('top level');
café();
Shape::make();
$shape = new Square();
$shape->greet();
$shape->load();
$shape->missing();
$shape->missing;
new Mortal();
(new class {
    public function run(): void
    {
        pause('anonymous class');
    }
})->run();
\Closure::fromCallable('App\Größe\recurse')(0, 'callable');

$pair = [2, 1];
usort($pair, fn () => array_map(fn () => pause('callbacks'), [1]) <=> []);
array_map('array_map', [fn () => pause('internal callback')], [[1]]);

drain(leaf('generator'));
$generator = leaf('method of a generator');
$generator->current();
$generator->next();
drain(delegate(delegate(delegate(leaf('yield from')))));
drain(delegate(new Once([1])));
$shared = leaf('shared generator');
[$first, $second] = [delegate($shared), delegate($shared)];
$first->current();
drain($second);

eval('pause("eval");');
recurse(2000, 'recursion');

if (PHP_VERSION_ID >= 80100) {
    $fiber = new \Fiber('App\Größe\in_fiber');
    $fiber->start();
    array_map(fn () => $fiber->resume(), [1]);
}

register_shutdown_function(fn () => pause('shutdown'));
register_shutdown_function(function () {
    echo "done\nready\n";
    fgets(STDIN);
});
