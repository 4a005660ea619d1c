// The call tree. A node is a run of paths, which is split among its children only when somebody looks at them.
"use strict";

/**
 * @typedef {object} Node
 * @property {Node | null} parent
 * @property {Node[] | null} children Null until they are asked for.
 * @property {number} name -1 for the root.
 * @property {number} depth
 * @property {number} first Its paths are those in `Tree.order` from here.
 * @property {number} count
 * @property {number} start The weight to its left.
 * @property {number} weight
 * @property {number} samples
 * @property {boolean} inlined Whether all its calls were.
 * @property {boolean} waiting Whether all its time was spent off the CPU.
 */

/**
 * @param {Node | null} parent
 * @param {number} name
 * @returns {Node} One without paths.
 */
function newNode(parent, name) {
  const depth = parent ? parent.depth + 1 : 0;
  const isChild = parent !== null;
  return { parent, children: null, name, depth, first: 0, count: 0, start: 0, weight: 0, samples: 0, inlined: isChild, waiting: isChild };
}

class Tree {
  /**
   * @param {import("./data.js").Data} data
   * @param {import("./queries.js").Selection} selection
   * @param {{inverted: boolean, merged: boolean}} shape A merged tree has no nodes for threads.
   */
  constructor(data, selection, { inverted, merged }) {
    this.data = data;
    this.selection = selection;
    this.inverted = inverted;
    /** How many steps at the start of each path are left out. */
    this.skipped = Number(merged);
    this.order = selection.paths.slice();
    this.root = Object.assign(newNode(null, -1), { count: this.order.length, weight: selection.weight, samples: selection.samples });
    // Scratch space for `split`: each name's child, and each path's.
    this.childOfName = new Int32Array(data.names.length).fill(-1);
    this.childOfPath = new Int32Array(this.order.length);
    this.unsorted = new Int32Array(this.order.length);
  }

  /**
   * @param {Node} node
   * @returns {Node[]} In the order of their names.
   */
  children(node) {
    return (node.children ??= this.split(node));
  }

  /**
   * @param {Node} node
   * @returns {Node[]} Its new children.
   */
  split(node) {
    const { order, childOfName, childOfPath, unsorted, inverted, skipped } = this;
    const { weights, counts } = this.selection;
    const { paths, frames, names } = this.data;
    const { starts, steps, waiting } = paths;
    /** @type {Node[]} */
    const children = [];
    let passing = 0;
    for (let index = node.first, end = index + node.count; index < end; index++) {
      const path = order[index];
      if (starts[path + 1] - starts[path] === skipped + node.depth) continue;
      const frame = frames[steps[inverted ? starts[path + 1] - 1 - node.depth : starts[path] + skipped + node.depth]];
      if (childOfName[frame.name] < 0) childOfName[frame.name] = children.push(newNode(node, frame.name)) - 1;
      const child = children[childOfName[frame.name]];
      child.count++;
      child.weight += weights[path];
      child.samples += counts[path];
      child.inlined &&= frame.inlined;
      child.waiting &&= waiting[path] !== 0;
      unsorted[passing] = path;
      childOfPath[passing++] = childOfName[frame.name];
    }

    // The paths that end here are overwritten, since no child needs them.
    let free = node.first;
    for (const child of children) {
      child.first = free += child.count;
      childOfName[child.name] = -1;
    }
    while (passing-- > 0) order[--children[childOfPath[passing]].first] = unsorted[passing];

    children.sort((a, b) => (names[a.name].text < names[b.name].text ? -1 : 1));
    let start = node.start;
    for (const child of children) {
      child.start = start;
      start += child.weight;
    }
    return children;
  }

  /**
   * @param {Node} node
   * @returns {number} The weight of the paths that end there.
   */
  own(node) {
    return Math.max(0, this.children(node).reduce((rest, child) => rest - child.weight, node.weight));
  }

  /**
   * @param {Node} other A node of another tree.
   * @returns {Node} The node here that is furthest along the way to it.
   */
  follow(other) {
    let node = this.root;
    for (const step of ancestry(other).slice(1)) {
      const child = this.children(node).find((child) => child.name === step.name && child.weight > 0);
      if (!child) break;
      node = child;
    }
    return node;
  }
}

/**
 * @param {Node} node
 * @returns {Node[]} From the root to it.
 */
function ancestry(node) {
  const nodes = [node];
  for (let above = node.parent; above; above = above.parent) nodes.push(above);
  return nodes.reverse();
}

module.exports = { Tree, ancestry };
