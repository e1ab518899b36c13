// Choosing a class: by its key, by its button, or by typing its name.

import { byId, className, colour, count, fill, h, whenChanged } from "./dom.js";
import { onChange, page, tell } from "./server.js";

const KEYS = "1234567890"; // No letters, since each of those starts some name.
const MOST_OPTIONS = 7;
const MOST_BUTTONS = 60;
const input = byId("name");
const list = byId("options");
let options = [];
let current = -1;
let choose;

const classes = () => page.state?.classes ?? [];
export const names = () => classes().map((each) => each.name);
export const nameOfKey = (key) => classes().find(({ slot }) => KEYS[slot] === key)?.name;
export const isTyping = () => Boolean(input.value.trim());
export const startTyping = () => input.focus();

function oneTypoApart(first, second) {
  const shortened = (word) => [word, ...[...word].map((_, i) => word.slice(0, i) + word.slice(i + 1))];
  const others = shortened(second);
  return first.length > 3 && !/\d/.test(first + second) && shortened(first).some((w) => others.includes(w));
}

function similarTo(text) {
  const typed = text.toLowerCase();
  const tests = [
    (name) => name === typed,
    (name) => name.startsWith(typed),
    (name) => name.includes(typed),
    (name) => oneTypoApart(typed, name),
  ];
  const found = tests.flatMap((test) => names().filter((name) => test(name.toLowerCase())));
  return [...new Set(names().includes(text) ? [text, ...found] : found)].slice(0, MOST_OPTIONS);
}

function drawOptions() {
  const item = ({ name, isNew }, i) =>
    h("li", { id: `option-${i}`, role: "option", "aria-selected": `${i === current}`, onmousedown: (event) => take(event, i) },
      isNew ? `New class “${name}”` : name, !i && !isNew && [" ", h("kbd", {}, "Tab")]);
  fill(list, options.map(item));
  list.hidden = !options.length;
  input.setAttribute("aria-expanded", `${!list.hidden}`);
  input.setAttribute("aria-activedescendant", current < 0 ? "" : `option-${current}`);
}

// Enter saves only what was typed. If that merely resembles a class, the person says which is meant.
function typed() {
  const text = input.value.trim();
  const known = text ? similarTo(text) : [];
  options = known.map((name) => ({ name }));
  if (text && known[0] !== text) options.push({ name: text, isNew: true });
  current = text && (known[0] ?? text).toLowerCase() === text.toLowerCase() ? 0 : -1;
  drawOptions();
}

function leave() {
  input.value = "";
  typed();
  byId("view").focus({ preventScroll: true });
}

// The text stays if the view cannot use it yet.
function take(event, position) {
  event.preventDefault();
  if (!options.length) return leave();
  if (position < 0) return tell(`There is no class “${input.value.trim()}”. Press Tab for ${options[0].name}, or choose with the arrows.`);
  if (choose(options[position].name)) leave();
}

export const submit = (event) => (startTyping(), take(event, current));

function pressed(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.isComposing) return;
  if (event.key === "Enter") take(event, current);
  else if (event.key === "Tab" && !event.shiftKey && options[0] && !options[0].isNew) take(event, 0);
  else if (event.key === "Escape") leave();
  else if (step && options.length) {
    event.preventDefault();
    current = (Math.max(current, -Math.max(step, 0)) + step + options.length) % options.length;
    drawOptions();
  }
}

const drawButtons = whenChanged((all) => {
  const buttons = all.slice(0, MOST_BUTTONS).map(({ name, count: n, slot }) => {
    const onclick = () => choose(name) && leave();
    const made = h("button", { onclick }, KEYS[slot] && h("kbd", {}, KEYS[slot]), className(name), h("span", { class: "note" }, count(n)));
    made.style.setProperty("--colour", colour(slot));
    return made;
  });
  fill(byId("classes"), buttons);
});

// `chosen` tells whether it acted.
export function setUp(chosen) {
  choose = chosen;
  input.addEventListener("input", typed);
  input.addEventListener("keydown", pressed);
  onChange(() => drawButtons(classes()));
}
