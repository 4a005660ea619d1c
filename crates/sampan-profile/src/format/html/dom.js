// Finds and makes elements. Text from a profile enters the page only as text nodes and properties.
"use strict";

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return /** @type {HTMLElementTagNameMap[Tag]} */ (element);
}

/** @param {string} color */
function swatch(color) {
  const element = make("span", { className: "swatch" });
  element.style.background = color;
  return element;
}

/**
 * Clears a canvas and gives it the screen's resolution.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width In CSS pixels, which are also the unit of drawing.
 * @param {number} height
 */
function blank(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}

module.exports = { blank, byId, inputById, make, swatch };
