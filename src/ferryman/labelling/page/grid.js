// Many images at once, to select and give a class.

import { button, className, count, fill, h, note, odds, row, some } from "./dom.js";
import { enlarge } from "./enlarged.js";
import { isAppearing, isSeen, watch } from "./seen.js";
import { act, changesOf, imageAddress, page, request, tell } from "./server.js";

const suggestionOf = (card) => card.suggestions[0]?.[0];

// `asked()` names the server's grid, and `describe(shown)` says what it holds. `keeps` is the text of
// the button that keeps or releases labels, with what it sets them to.
export function grid(root, { asked, describe, empty, selected = false, keeps = () => null }) {
  const [opening, actions, body] = [h("div"), h("div", { class: "actions" }), h("div", { onseen: drawActions })];
  let shown = null;
  let items = [];
  let loads = 0;
  fill(root, opening, actions, body);

  const picked = () => items.filter(({ box }) => box.checked);
  const focusView = () => root.closest("main")?.focus({ preventScroll: true });

  async function load(number = shown?.page ?? 0) {
    const mine = ++loads;
    items = []; // Until the new cards come, a key has none to act on.
    const answer = await request("grid", { page: number, ...asked() });
    if (mine !== loads || !answer || !opening.isConnected) return;
    shown = answer.grid;
    if (shown) return draw();
    fill(opening, h("progress", { "aria-label": "Working it out" }), note("Working it out. You can label meanwhile."));
    load(number);
  }

  function drawCard(card) {
    const box = h("input", { type: "checkbox", checked: selected, "aria-label": card.id, onchange: drawActions });
    const image = watch(h("img", { src: imageAddress(card.row), alt: "", loading: "lazy" }), true);
    const [name, probability] = card.suggestions[0] ?? [];
    const zoom = (event) => (event.preventDefault(), enlarge(card));
    const line = (...content) => h("span", { class: "note" }, content);
    items.push({ card, box, image });
    return h("label", { class: "card", title: card.id }, box, image,
      button("+", zoom, { class: "zoom", tabindex: -1, "aria-label": `Enlarge ${card.id}` }),
      card.label && h("strong", {}, className(card.label)),
      "likely" in card
        ? [line(card.likely ? "Probably wrong" : "Worth a look"), name ? line("Looks like ", className(name)) : line("No suggestion")]
        : probability != null && line(className(name), ` ${odds(probability)}`));
  }

  function draw() {
    items = [];
    const group = (cards) => {
      const made = h("div", { class: "cards group" }, cards.map(drawCard));
      return shown.groups.length > 1 ? [made, button("Select this group", () => select(made))] : made;
    };
    fill(opening, h("p", {}, shown.total ? describe(shown) : empty));
    fill(body, shown.groups.map(group));
    drawActions();
  }

  // Labelled images are left out of "all", unless there are no others.
  function selectable(within) {
    const inside = items.filter(({ box }) => within.contains(box));
    return inside.some(({ card }) => !card.label) ? inside.filter(({ card }) => !card.label) : inside;
  }

  // The buttons are made once, so that a click is not lost to a redrawing.
  const [accepting, keeping, selecting] = [button("", accept, { class: "first" }), button("", keep), button("", () => select(body, true))];
  const [back, onwards] = [button("Previous", () => turnBy(-1), { key: "," }), button("Next", () => turnBy(1), { key: "." })];
  const [place, caution] = [h("span", { class: "note" }), note()];
  fill(actions, row(accepting, keeping, selecting, back, onwards, place), caution);
  actions.hidden = true;

  function drawActions() {
    const all = picked();
    const chosen = all.filter(({ image }) => isSeen(image) || isAppearing(image));
    const suggested = chosen.map(({ card }) => card).filter(suggestionOf);
    const names = [...new Set(suggested.map(suggestionOf))];
    const set = (element, text, key, enabled = true) => {
      Object.assign(element, { hidden: !text, disabled: !enabled });
      if (text && element.firstChild?.data !== text) fill(element, text, " ", h("kbd", {}, key));
    };
    const ready = chosen.length > 0 && chosen.every(({ image }) => isSeen(image));
    const accepts = names.length === 1 ? `Label ${count(suggested.length)} as ${names[0]}` : "Take the suggestions";
    const others = selectable(body).length;
    set(accepting, items.some(({ card }) => suggestionOf(card)) && accepts, "Enter", ready && names.length);
    set(keeping, keeps()?.text, "=", ready);
    set(selecting, all.length ? "Select none" : `Select ${others < items.length ? `the ${count(others)} unlabelled` : `these ${count(others)}`}`, "*");
    [back.disabled, onwards.disabled] = [!hasPage(-1), !hasPage(1)];
    for (const each of [back, onwards, place]) each.hidden = !(shown?.pages > 1);
    fill(place, shown && `${shown.page + 1} of ${count(shown.pages)}`);
    const [labelled, unseen] = [all.filter(({ card }) => card.label).length, all.length - chosen.length];
    fill(caution, all.length ? `${count(all.length)} selected.` : "None selected.",
      labelled > 0 && ` A class will replace ${some(labelled, "existing label")}.`,
      unseen > 0 && chosen.length > 0 && ` Scroll to see ${count(unseen)} of them, or they are left out.`);
    actions.hidden = !items.length;
  }

  function select(within, toggles) {
    const wanted = toggles && picked().length ? [] : selectable(within);
    for (const item of items) item.box.checked = wanted.includes(item);
    drawActions();
    focusView();
  }

  // It acts on the selected cards that were seen, and tells whether it did.
  function give(action, nameOf, more = {}) {
    const chosen = picked().filter(({ card }) => nameOf(card));
    const cards = chosen.filter(({ image }) => isSeen(image)).map(({ card }) => card);
    if (page.busy || !items.length) return false;
    if (!chosen.length) return tell(picked().length ? "Nothing is suggested for these. Give them a class." : "Select some images first."), false;
    if (!cards.length || chosen.some(({ image }) => isAppearing(image))) {
      return tell("Nothing was saved, since these images had not been on screen long enough."), false;
    }
    act(action, { changes: changesOf(cards, nameOf), ...more }).then((answer) => {
      if (answer && cards.length < chosen.length) tell(`${answer.message}. Left out ${some(chosen.length - cards.length, "image")} that you have not seen.`);
      load().then(focusView);
    });
    return true;
  }

  function accept() {
    give("label", suggestionOf);
  }

  function keep() {
    if (keeps()) give("keep", (card) => card.label, { kept: keeps().kept });
  }

  const hasPage = (step) => Boolean(shown) && shown.page + step >= 0 && shown.page + step < shown.pages;
  const turnBy = (step) => hasPage(step) && load(shown.page + step);
  const focused = () => items.findIndex(({ box }) => box === document.activeElement);

  function move(across, down) {
    const [all, at] = [items.map(({ box }) => box), focused()];
    if (at < 0) return all[0]?.focus();
    const left = (box) => box.getBoundingClientRect().x;
    const way = down > 0 ? all.slice(at + 1) : all.slice(0, at).reverse();
    (down ? way.find((box) => Math.abs(left(box) - left(all[at])) < 5) : all[at + across])?.focus();
  }

  load(0);
  return {
    load,
    choose: (name) => give("label", () => name),
    undone: () => load(),
    keys: {
      Enter: accept,
      "=": keep,
      "*": () => select(body, true),
      "+": () => focused() >= 0 && enlarge(items[focused()].card),
      ",": () => turnBy(-1),
      ".": () => turnBy(1),
      ArrowLeft: () => move(-1, 0),
      ArrowRight: () => move(1, 0),
      ArrowUp: () => move(0, -1),
      ArrowDown: () => move(0, 1),
    },
  };
}
