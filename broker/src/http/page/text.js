// Makes elements, and words numbers. A string only ever becomes a text node, never markup.

/** @typedef {Node | string | false | null} Child */

const SVG_TAGS = ["svg", "path", "line", "text"];

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
export function element(tag, attributes, ...children) {
  const made = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  for (const child of children) if (child) made.append(child);
  return made;
}

/**
 * Gives `parent` these children, and keeps the nodes that are the same. So a selection, and an open list,
 * outlast an update.
 * @param {Node} parent
 * @param {Node[]} children
 */
export function update(parent, children) {
  const present = [...parent.childNodes];
  present.slice(children.length).forEach((node) => node.remove());
  children.forEach((wanted, index) => {
    const node = present[index];
    if (!node) {
      parent.appendChild(wanted);
    } else if (node instanceof Element && wanted instanceof Element && isAlike(node, wanted)) {
      for (const { name, value } of wanted.attributes) {
        if (node.getAttribute(name) !== value) node.setAttribute(name, value);
      }
      update(node, [...wanted.childNodes]);
    } else if (!node.isEqualNode(wanted)) {
      node.replaceWith(wanted);
    }
  });
}

/**
 * @param {Element} present
 * @param {Element} wanted
 */
function isAlike(present, wanted) {
  const isKept = (/** @type {string} */ name) => name === "open" || wanted.hasAttribute(name);
  return present.tagName === wanted.tagName && present.getAttributeNames().every(isKept);
}

/** @param {number} value */
export const number = (value) => value.toLocaleString("en-US");

/**
 * @param {number} value
 * @param {string} noun
 */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 4);
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @param {number} bytes */
export const rate = (bytes) => `${size(bytes)}/s`;

/** @param {number} ms */
export function span(ms) {
  const seconds = Math.floor(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (seconds < 1) return `${Number(Math.max(ms, 0).toPrecision(2))} ms`;
  if (minutes < 1) return `${seconds} s`;
  if (hours < 1) return `${minutes} min${seconds % 60 ? ` ${seconds % 60} s` : ""}`;
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days`;
}

/**
 * @param {number | null} value
 * @param {(value: number) => string} word
 */
export const orDash = (value, word) => (value === null ? "–" : word(value));
