// Calls families of functions in every way that V8 has, so that each caller of each function is known.
//
// Usage: node stress.js steady|closures|collect MILLISECONDS
//
//   steady    calls the same families, as an ordinary program does
//   closures  makes new closures for each call, and allocates so much that their places are soon reused
//   collect   makes new families without pause, and forces every tier, deoptimization and full collections
//
// Among JavaScript frames, `step_F_D (family_F.js)` is called only by `step_F_(D-1)`, and `step_F_0` only by `slot_S`,
// where S is F modulo 5. A step calls the next on line 4 D + 4 of its script. It prints "ready" before it starts.
'use strict';

const v8 = require('node:v8');
const vm = require('node:vm');

const [mode, milliseconds] = [process.argv[2], Number(process.argv[3])];

/** How each step calls the next, which is NEXT. */
const CALLS = [
  'NEXT(x) + NEXT(x + 1)',
  '[x, x + 1].map(NEXT)[1]',
  'NEXT(x)',
  'NEXT.apply(null, [x]) + NEXT(...[x, 1, 2])',
  'NEXT.bind(null, x)()',
  'new NEXT(x) ? x : 0',
  'NEXT(x) + NEXT.call(null, x, 1, 2, 3)',
  '"ab".replace(/b/, NEXT).length',
  'NEXT(x)',
  'NEXT(x) + NEXT(x)',
  'x === -1 ? (upset(), x) : (keep[++keep[0] % 4000 + 1] = { x, list: [x, x] }).list.length',
];

/** @type {unknown[]} */
const keep = [0];
let turn = 0;

/** @typedef {(x: unknown) => unknown} Step */

/**
 * Gives a function that makes the closures of a family. They pass `x` on, but for the one that gets a match.
 * @param {number} family
 * @returns {(keep: unknown[], upset: () => void, state: { x: unknown }) => Step[]}
 */
function compile(family) {
  const names = CALLS.map((_, depth) => `step_${family}_${depth}`);
  const steps = CALLS.map((call, depth) => {
    const start = CALLS[depth - 1]?.includes('replace') ? 'x = state.x;' : '';
    const body = call.replaceAll('NEXT', names[depth + 1]);
    const [open, close] = depth % 4 === 2 ? ['try {', '} catch { return x + 0.5; }'] : ['', ''];
    return `function ${names[depth]}(x) {\n  ${start} ${open}\n  return ${body};\n${close} }`;
  });
  const source = `(function make(keep, upset, state) {\n${steps.join('\n')}\nreturn [${names}]; })`;
  return vm.runInThisContext(source, { filename: `family_${family}.js` });
}

const state = { x: /** @type {unknown} */ (0) };

/** @type {((first: Step, x: unknown) => unknown)[]} */
const SLOTS = [0, 1, 2, 3, 4].map((slot) =>
  vm.runInThisContext(`(function slot_${slot}(first, x) { return first(x); })`, { filename: 'slots.js' }),
);

/**
 * @param {number} family
 * @param {Step[]} steps
 * @param {unknown} x
 * @param {number} times
 */
function call(family, steps, x, times) {
  state.x = x;
  for (let time = 0; time < times; time++) SLOTS[family % SLOTS.length](steps[0], x);
}

function ordinary() {
  const makers = Array.from({ length: 10 }, (_, family) => compile(family));
  const make = (/** @type {number} */ family) => makers[family](keep, () => {}, state);
  const families = makers.map((_, family) => make(family));
  return () => {
    const family = turn++ % makers.length;
    for (let x = 0; x < 50; x++) call(family, mode === 'steady' ? families[family] : make(family), x, 1);
  };
}

function collect() {
  for (const flag of ['--expose-gc', '--allow-natives-syntax', '--compact-on-every-full-gc']) {
    v8.setFlagsFromString(flag);
  }
  const gc = vm.runInNewContext('gc');
  const native = (/** @type {string} */ name) => vm.runInThisContext(`(step) => %${name}(step)`);
  const [baseline, prepare, optimize, deoptimize] = [
    'CompileBaseline',
    'PrepareFunctionForOptimization',
    'OptimizeFunctionOnNextCall',
    'DeoptimizeFunction',
  ].map(native);
  const hasMaglev = process.config.variables['v8_enable_maglev'] && Number.parseInt(process.versions.node) > 22;
  const optimizers = [optimize, hasMaglev ? native('OptimizeMaglevOnNextCall') : optimize];
  return () => {
    const family = turn++;
    // This deoptimizes functions while they are on the stack, and lets them stay there.
    const upset = () => {
      if (family % 3 !== 0 || state.x !== -1) return;
      state.x = 0;
      steps.forEach(deoptimize);
      gc();
    };
    const steps = compile(family)(keep, upset, state);
    steps.forEach((step) => prepare(step));
    call(family, steps, 1, 40);
    steps.forEach((step) => baseline(step));
    call(family, steps, 1, 80);
    call(family, steps, -1, family % 2);
    for (const depth of [9, 6, 2, 0]) optimizers[(family >> 1) % 2](steps[depth]);
    call(family, steps, 1, 300);
    call(family, steps, -1, 1);
    call(family, steps, 0.5, 40);
  };
}

const work = mode === 'collect' ? collect() : ordinary();
console.log('ready');
const spent = () => process.cpuUsage().user / 1000;
for (const end = spent() + milliseconds; spent() < end; ) work();
