// Work for node: recursion, JSON, regular expressions and sorting under a JIT.

/** @type {(n: number) => number} */
function fib(n) {
  return n < 2 ? n : fib(n - 1) + fib(n - 2);
}

/** @type {(depth: number) => object} */
function tree(depth) {
  if (!depth) return [depth * 1.5, "user@example.com"];
  /** @type {Record<string, object>} */
  const node = {};
  for (let i = 0; i < 3; i++) node["k" + i] = tree(depth - 1);
  return node;
}

/** @type {() => number} */
function sortIt() {
  const numbers = [];
  let seed = 1;
  for (let i = 0; i < 50000; i++) numbers.push((seed = (seed * 48271) % 2147483647));
  return numbers.sort((x, y) => x - y)[0];
}

let total = 0;
for (let i = 0; i < 110; i++) {
  const text = JSON.stringify(tree(8));
  JSON.parse(text);
  total += (text.match(/(\w+)@(\w+)\.com/g) ?? []).length + fib(30) + sortIt();
}
console.log(total);
