// Many images at once, to select and give a class.

import { button, count, fill, h, note, odds, row, some } from "./dom.js";
import { changed, imageAddress, label, page, request } from "./server.js";

const suggestionOf = (card) => card.suggestions[0]?.[0];

// `kind` names the server's grid, `asked()` adds to the request, and `describe(shown)` says what it holds.
export function grid(root, { kind, describe, empty, asked = () => ({}), selected = false, keeps = false }) {
  const [opening, actions, body] = [h("div"), row(), h("div")];
  let shown = null;
  let boxes = new Map();
  let loads = 0;
  fill(root, opening, actions, body);

  const picked = () => [...boxes].filter(([box]) => box.checked).map(([, card]) => card);
  const targets = () => (picked().length ? picked() : [boxes.get(document.activeElement)].filter(Boolean));

  async function load(number = shown?.page ?? 0) {
    const mine = ++loads;
    const answer = await request("grid", { kind, page: number, ...asked() });
    if (mine !== loads || !answer || !opening.isConnected) return;
    shown = answer.grid;
    if (shown) return draw();
    fill(opening, h("progress", { "aria-label": "Working it out" }), note("Working it out. You can label meanwhile."));
    load(number);
  }

  function drawCard(card) {
    const box = h("input", { type: "checkbox", checked: selected, "aria-label": card.id, onchange: drawActions });
    const [name, probability] = card.suggestions[0] ?? [];
    const guess = probability != null && (keeps || !card.label) && `${keeps ? "→ " : ""}${name} ${odds(probability)}`;
    boxes.set(box, card);
    return h("label", { class: "card", title: card.id }, box, h("img", { src: imageAddress(card.row), alt: "" }),
      card.label && h("span", {}, h("strong", {}, card.label)), guess && h("span", { class: "note" }, guess));
  }

  function draw() {
    boxes = new Map();
    const group = (cards) => {
      const made = h("div", { class: "cards group" }, cards.map(drawCard));
      return shown.groups.length > 1 ? [made, button("Select this group", () => select(made))] : made;
    };
    fill(opening, h("p", {}, shown.total ? describe(shown) : empty));
    fill(body, shown.groups.map(group));
    drawActions();
  }

  function drawActions() {
    const cards = picked();
    const names = [...new Set(cards.map(suggestionOf))];
    const suggests = [...boxes.values()].some(suggestionOf);
    const text = names.length === 1 ? `Label ${count(cards.length)} as ${names[0]}` : "Take the suggestions";
    const turn = (text, step, key) => button(text, () => turnBy(step), { key, disabled: !hasPage(step) });
    fill(actions, boxes.size > 0 && [
      suggests && button(text, accept, { class: "first", key: "Enter", disabled: !cards.length }),
      keeps && button("The labels are right", keep, { key: "=", disabled: !cards.length }),
      button(cards.length ? "Select none" : "Select all", () => select(body, true), { key: "*" }),
      shown.pages > 1 && [turn("Previous", -1, ","), turn("Next", 1, "."), h("span", { class: "note" }, `${shown.page + 1} of ${count(shown.pages)}`)],
    ]);
  }

  function select(within, toggles) {
    const wanted = !(toggles && picked().length);
    for (const box of boxes.keys()) box.checked = wanted && within.contains(box);
    drawActions();
    root.closest("main").focus({ preventScroll: true });
  }

  async function give(nameOf, message) {
    const cards = targets().filter(nameOf);
    if (!cards.length) {
      page.last = "Select some images first, and then give them a class.";
      return changed();
    }
    const names = [...new Set(cards.map(nameOf))];
    await label(cards, nameOf, message ?? `Saved ${some(cards.length, "image")} as ${names.length > 1 ? "suggested" : names[0]}`);
    await load();
    root.closest("main")?.focus({ preventScroll: true });
  }

  const accept = () => give(suggestionOf);
  const keep = () => keeps && give((card) => card.label, "Kept as they were");
  const hasPage = (step) => shown && shown.page + step >= 0 && shown.page + step < shown.pages;
  const turnBy = (step) => hasPage(step) && load(shown.page + step);

  function move(across, down) {
    const all = [...boxes.keys()];
    const at = all.indexOf(document.activeElement);
    if (at < 0) return all[0]?.focus();
    const place = (box) => box.getBoundingClientRect();
    const way = down > 0 ? all.slice(at + 1) : all.slice(0, at).reverse();
    (down ? way.find((box) => Math.abs(place(box).x - place(all[at]).x) < 5) : all[at + across])?.focus();
  }

  load(0);
  return {
    load,
    choose: (name) => give(() => name),
    undone: () => load(),
    keys: {
      Enter: accept,
      "=": keep,
      "*": () => select(body, true),
      ",": () => turnBy(-1),
      ".": () => turnBy(1),
      ArrowLeft: () => move(-1, 0),
      ArrowRight: () => move(1, 0),
      ArrowUp: () => move(0, -1),
      ArrowDown: () => move(0, 1),
    },
  };
}
