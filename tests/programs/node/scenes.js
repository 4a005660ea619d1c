// Programs whose stacks are known. Usage: node scenes.js SCENE [ARGUMENT]
'use strict';

const fs = require('node:fs');
const vm = require('node:vm');
const { Worker, isMainThread } = require('node:worker_threads');

/** Calls `work` until the process has used this much more CPU time. */
function repeat(milliseconds, work) {
  const end = process.cpuUsage().user + milliseconds * 1000;
  while (process.cpuUsage().user < end) work();
}

function spin() {
  let sum = 0;
  for (let index = 0; index < 300_000; index++) sum = (sum * 5 + index) | 0; // hot line
  return sum;
}

class Shape {
  constructor() {
    this.size = this.area;
  }

  get area() {
    return Shape.measure();
  }

  static measure() {
    return helpers.inferred();
  }
}

const helpers = {};
helpers.inferred = function () {
  return [...produce()][0];
};

function* produce() {
  yield [0].map(() => crowded(spin))[0];
}

// A script with two-byte characters, Windows' line ends, an offset, and more variables than a scope holds itself.
const variables = Array.from({ length: 80 }, (_, index) => `v${index}`);
const crowded = vm.runInThisContext(
  `// ☃\r\n(function größe(next) {\r\n let ${variables}; next.keep = () => [${variables}];\r\n return next(); })`,
  { filename: 'odd.js', lineOffset: 100 },
);

/** `outer` counts down in `leaf`, and then calls the import. */
function wasmBytes() {
  const section = (id, ...bytes) => [id, bytes.length, ...bytes];
  const sized = (bytes) => [bytes.length, ...bytes];
  const text = (name) => sized([...Buffer.from(name)]);
  const leaf = [0, 0x03, 0x40, 0x20, 0, 0x41, 1, 0x6b, 0x22, 0, 0x0d, 0, 0x0b, 0x20, 0, 0x0b];
  const outer = [0, 0x20, 0, 0x10, 1, 0x1a, 0x20, 0, 0x10, 0, 0x0b];
  return new Uint8Array([
    ...[0, 0x61, 0x73, 0x6d, 1, 0, 0, 0],
    ...section(1, 1, 0x60, 1, 0x7f, 1, 0x7f),
    ...section(2, 1, ...text('js'), ...text('back'), 0, 0),
    ...section(3, 2, 0, 0),
    ...section(7, 1, ...text('outer'), 0, 2),
    ...section(10, 2, ...sized(leaf), ...sized(outer)),
    ...section(0, ...text('name'), ...section(1, 2, 1, ...text('leaf'), 2, ...text('outer'))),
  ]);
}

function nap(milliseconds) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, milliseconds); // sleeping line
}

const scenes = {
  async names() {
    await null;
    repeat(300, () => new Shape());
  },

  foreign() {
    const module = new WebAssembly.Module(wasmBytes());
    const { outer } = new WebAssembly.Instance(module, { js: { back: spin } }).exports;
    const text = 'ab'.repeat(200);
    repeat(300, function intoWasm() {
      return outer(1_000_000);
    });
    repeat(150, function matches() {
      return /(a|b)*\d$/.test(text);
    });
    fs.writeFileSync('pid', `${process.pid}`);
  },

  addon() {
    const addon = { exports: {} };
    process.dlopen(addon, process.argv[3]);
    repeat(400, function intoAddon() {
      return addon.exports(spin);
    });
  },

  workers() {
    if (isMainThread) new Worker(__filename, { argv: ['workers'] });
    const onMain = () => spin();
    const onWorker = () => spin();
    repeat(700, isMainThread ? onMain : onWorker);
  },

  naps() {
    for (let turn = 0; turn < 10; turn++) nap(30);
  },

  hangs() {
    fs.writeSync(1, 'ready\n');
    nap(Infinity);
  },

  runsOn() {
    repeat(100, spin);
    fs.writeSync(1, 'ready\n');
    repeat(Infinity, spin);
  },
};

scenes[process.argv[2]]();
