// Choosing a class: by its key, by its button, or by typing its name.

import { byId, count, fill, h, hue, whenChanged } from "./dom.js";
import { onChange, page } from "./server.js";

// After the digits come the letters that names least often start with, so typing mostly still works.
const KEYS = "1234567890qxzyjkuvnoiewhgdlfrmtbapcs";
const MOST_OPTIONS = 7;
const MOST_BUTTONS = 60;
const input = byId("name");
const list = byId("options");
let options = [];
let current = 0;
let choose;

export const names = () => (page.state?.classes ?? []).map((each) => each.name);

export function keyed() {
  const own = names().filter((name) => name.length === 1 && KEYS.includes(name));
  const free = [...KEYS].filter((key) => !own.includes(key));
  return new Map(names().map((name) => [name, own.includes(name) ? name : free.shift()]));
}

function oneTypoApart(first, second) {
  const shortened = (word) => [word, ...[...word].map((_, i) => word.slice(0, i) + word.slice(i + 1))];
  const others = shortened(second);
  return first.length > 3 && !/\d/.test(first + second) && shortened(first).some((w) => others.includes(w));
}

// Known classes come first, so that a typo does not become a class by accident.
function matching(text) {
  const typed = text.toLowerCase();
  const tests = [
    (name) => name === typed,
    (name) => name.startsWith(typed),
    (name) => name.includes(typed),
    (name) => oneTypoApart(typed, name),
  ];
  const found = tests.flatMap((test) => names().filter((name) => test(name.toLowerCase())));
  const known = [...new Set(names().includes(text) ? [text, ...found] : found)];
  const shown = known.slice(0, MOST_OPTIONS).map((name) => ({ name, text: name }));
  return names().includes(text) ? shown : [...shown, { name: text, text: `New class “${text}”` }];
}

function drawOptions() {
  const item = (option, i) =>
    h("li", { id: `option-${i}`, role: "option", "aria-selected": `${i === current}`, onmousedown: (event) => take(event, i) }, option.text);
  fill(list, options.map(item));
  list.hidden = !options.length;
  input.setAttribute("aria-expanded", `${!list.hidden}`);
  input.setAttribute("aria-activedescendant", list.hidden ? "" : `option-${current}`);
}

function typed() {
  const text = input.value.trim();
  [options, current] = [text ? matching(text) : [], 0];
  drawOptions();
}

function leave() {
  input.value = "";
  typed();
  byId("view").focus({ preventScroll: true });
}

function take(event, position) {
  event.preventDefault();
  const option = options[position];
  leave();
  if (option) choose(option.name);
}

function pressed(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.isComposing) return;
  if (event.key === "Enter") take(event, current);
  else if (event.key === "Escape") leave();
  else if (step && options.length) {
    event.preventDefault();
    current = (current + step + options.length) % options.length;
    drawOptions();
  }
}

const drawButtons = whenChanged((classes) => {
  const keys = keyed();
  const buttons = classes.slice(0, MOST_BUTTONS).map(({ name, count: n }, position) => {
    const key = keys.get(name);
    const onclick = () => (leave(), choose(name));
    const made = h("button", { onclick }, key && h("kbd", {}, key), h("span", {}, name), h("span", { class: "note" }, count(n)));
    made.style.setProperty("--colour", `hsl(${hue(position)} 65% var(--lightness))`);
    return made;
  });
  fill(byId("classes"), buttons);
});

export const startTyping = () => input.focus();

export function setUp(chosen) {
  choose = chosen;
  input.addEventListener("input", typed);
  input.addEventListener("keydown", pressed);
  onChange(() => drawButtons(page.state?.classes ?? []));
}
