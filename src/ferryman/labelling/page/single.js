// The most useful image, large.

import { button, fill, h, note, odds, row, some, whenChanged } from "./dom.js";
import { enlarge } from "./enlarged.js";
import { isBroken, isSeen, watch } from "./seen.js";
import { act, changesOf, imageAddress, page, tell } from "./server.js";

export function single(root) {
  const picture = h("div");
  const below = h("div");
  const fetched = new Map();
  let returned = null; // The image of a step that was undone comes before the others.
  let shown = null;
  fill(root, picture, below);

  function imageOf(card) {
    if (!fetched.has(card.row)) {
      fetched.set(card.row, h("img", { class: "large", src: imageAddress(card.row, true), alt: card.id, onclick: () => enlarge(card) }));
      if (fetched.size > 8) fetched.delete(fetched.keys().next().value);
    }
    return fetched.get(card.row);
  }

  async function settle(answer) {
    await answer;
    returned = null;
    update();
  }

  function choose(name) {
    if (!shown || page.busy) return false;
    if (isSeen(imageOf(shown))) return settle(act("label", { changes: changesOf([shown], () => name) })), true;
    tell(isBroken(imageOf(shown)) ? "This image cannot be shown, so it can only be skipped." : "Nothing was saved, since this image had not been on screen long enough.");
    return false;
  }

  function skip() {
    if (shown && !page.busy && (isSeen(imageOf(shown)) || isBroken(imageOf(shown)))) settle(act("skip", { rows: [shown.row] }));
  }

  const drawPicture = whenChanged((position) => fill(picture, position !== null && watch(imageOf(shown))));

  const drawBelow = whenChanged((card, skipped, started) => {
    if (!card) {
      const again = () => act("skip", { skipped: false });
      return fill(below, h("h2", {}, page.state.filter ? "No image of this filter is left to label" : "No image is left to label"), skipped > 0 && row(button(`Go over ${some(skipped, "skipped image")} again`, again)));
    }
    const suggestion = ([name, probability], i) =>
      button([name, " ", h("span", { class: "note" }, odds(probability))], () => choose(name), i ? {} : { class: "first", key: "Enter" });
    const hint = page.state.task === "defects"
      ? "Colour marks where this part differs from the good ones. Choose its class, or type a kind of defect."
      : card.blind
      ? "This one was drawn at random to measure accuracy, so nothing is suggested."
      : !card.suggestions.length && (started ? "Suggestions start once two classes have a label." : "Type what this image shows, and press Enter.");
    fill(below, row(card.suggestions.map(suggestion), button("Skip", skip, { key: "→" })), hint && h("p", {}, hint), note(card.id));
  });

  function update() {
    const { next, skipped, classes } = page.state;
    const first = returned ?? next[0] ?? null;
    // A suggestion must not change under a finger that is on its way to Enter.
    const steady = first && shown?.row === first.row && shown.suggestions.length && shown.suggestions.every(([name]) => classes.some((each) => each.name === name));
    if (!steady) shown = first;
    next.forEach(imageOf);
    drawPicture(shown?.row ?? null);
    drawBelow(shown, skipped, classes.length > 0);
  }

  return {
    update,
    choose,
    undone({ card }) {
      returned = card || null;
      update();
    },
    keys: { "+": () => shown && enlarge(shown), ArrowRight: skip, Enter: () => shown?.suggestions.length && choose(shown.suggestions[0][0]) },
  };
}
