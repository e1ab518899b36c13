// Elements are built from values and never from markup, so that names stay text.

export const byId = (id) => document.getElementById(id);
export const count = (n) => n.toLocaleString("en");
export const percent = (fraction) => `${Math.round(100 * fraction)}%`;
export const odds = (probability) => percent(Math.min(probability, 0.99)); // A guess is never certain.
export const some = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

// They differ in lightness as well as hue, and show on light and dark pages.
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#d62728", "#56b4e9", "#9b4fd0", "#8c564b", "#f781bf", "#b5c200", "#6f7f8c"];
export const colour = (slot) => COLOURS[slot] ?? `hsl(${(slot * 137.5) % 360} 60% ${slot % 2 ? 38 : 66}%)`;

// A long name may wrap between its words, also in HerbaceousVegetation or sea_lake, and is cut short otherwise.
export const className = (name) =>
  h("span", { class: "name", title: name }, name.split(/(?<=\p{Ll})(?=\p{Lu})|(?<=[_/.])/u).map((word) => [word, h("wbr")]));

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  fill(element, ...children);
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
}

export const h = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const note = (...text) => h("p", { class: "note" }, text);
export const row = (...children) => h("div", { class: "row" }, children);
export const button = (text, onclick, { key, ...attributes } = {}) =>
  h("button", { onclick, ...attributes }, text, key && [" ", h("kbd", {}, key)]);

// Wraps a drawing so that it runs only when its input changed, and focus is not lost for nothing.
export function whenChanged(draw) {
  let drawn;
  return (...values) => {
    const key = JSON.stringify(values);
    if (key !== drawn) draw(...values);
    drawn = key;
  };
}
