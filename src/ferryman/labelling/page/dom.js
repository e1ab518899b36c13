// Elements are built from values and never from markup, so that names stay text.

export const byId = (id) => document.getElementById(id);
export const count = (n) => n.toLocaleString("en");
export const percent = (fraction) => `${Math.round(100 * fraction)}%`;
export const odds = (probability) => percent(Math.min(probability, 0.99)); // A guess is never certain.
export const some = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const hue = (position) => (210 + position * 137.5) % 360;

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
