// One image at a time, with a box for each tag.

import { names } from "./chooser.js";
import { button, className, fill, h, note, row, some, whenChanged } from "./dom.js";
import { enlarge } from "./enlarged.js";
import { isSeen, watch } from "./seen.js";
import { act, imageAddress, page, tell } from "./server.js";

const EMPTY = {
  next: "No image is left to label",
  suspects: "No tag is suspected",
  gaps: "Every labelled image has been checked for every tag",
};

function hint(kind, card, left) {
  if (kind === "suspects") return `${some(left, "image")} may have a wrong tag, judging by your others. This one may be ${card.doubts.join(", and ")}.`;
  if (kind === "gaps") return `${some(left, "image")} were labelled before you added a tag.`;
  if (card.blind) return "This one was drawn at random to measure accuracy, so nothing is suggested.";
  return "Tick every tag that applies, or type a new one. The others are saved as absent.";
}

const tagging = (kind) => (root) => {
  const [picture, below] = [h("div"), h("div")];
  let [shown, image, version, ticked] = [null, null, null, new Map()];
  fill(root, picture, below);
  const all = () => [...new Set([...names(), ...ticked.keys()])];

  function save() {
    if (!shown) return;
    if (!isSeen(image)) return tell("Nothing was saved, since this image had not been on screen long enough.");
    act("label", { row: shown.row, tags: Object.fromEntries(all().map((name) => [name, ticked.get(name) ?? false])), was: shown.tags });
  }
  const skip = () => shown && act("skip", { row: shown.row });
  const choose = (name) => (ticked.set(name, !ticked.get(name)), update(), true);

  const draw = whenChanged((card, boxes, left) => {
    if (!card) return fill(below, h("h2", {}, EMPTY[kind]));
    const box = ([name, checked]) => h("label", { class: "tag" }, h("input", { type: "checkbox", checked, onchange: () => (choose(name), root.focus()) }), " ", className(name));
    fill(below, h("p", {}, hint(kind, card, left)), row(button("Save", save, { class: "first", key: "Enter" }), button("Skip", skip, { key: "→" }), boxes.map(box)), note(card.id));
  });

  function update() {
    const cards = page.state[kind];
    // The image stays while the model is refitted, and so does what has been ticked.
    const stays = shown && (kind === "next" ? cards[0]?.row === shown.row : version === page.state.version);
    if (!stays) {
      const card = (shown = cards[0] ?? null);
      version = page.state.version;
      ticked = new Map(card && [...card.suggested.map((name) => [name, true]), ...Object.entries(card.tags)]);
      image = card && h("img", { class: "large", src: imageAddress(card.row, true), alt: card.id, onclick: () => enlarge(card) });
      fill(picture, card && watch(image));
    }
    draw(shown, all().map((name) => [name, ticked.get(name) ?? false]), page.state.left[kind]);
  }
  return { update, choose, keys: { Enter: save, ArrowRight: skip, "+": () => shown && enlarge(shown) } };
};

export const [tags, suspectTags, uncheckedTags] = Object.keys(EMPTY).map(tagging);
