// Save the model and the predictions, and stop.

import { button, count, fill, h, note, row, some, whenChanged } from "./dom.js";
import { act, changed, page } from "./server.js";

export function finish(root) {
  const save = () => act("save", {}, "Saved the model and the predictions");

  async function close() {
    page.closed = Boolean(await act("close", {}, ""));
    changed();
  }

  const draw = whenChanged(({ labels, labelled, n, out, warnings }, saved, busy) => {
    const standing = { never: "It is not saved yet.", old: "It was saved before your latest changes.", now: "It is saved." }[saved];
    fill(root,
      h("h2", {}, "Labels"),
      h("p", {}, `${labels} already has your ${some(labelled, "label")}. To continue later, run the same command again.`),
      h("h2", {}, "Model"),
      h("p", {}, `The classifier goes to ${out}, with its predictions for all ${count(n)} images in predictions.csv. `, h("strong", {}, busy ? "Working…" : standing)),
      row(button("Save the model and predictions", save, { class: "first", key: "Enter" }), button("Stop labelling", close)),
      note("For new images: ", h("code", {}, `ferryman predict IMAGES --model ${out} --out predictions.csv`)),
      warnings.map((warning) => note(`Warning: ${warning}`)));
    if (document.activeElement === document.body) root.focus();
  });

  function update({ labels, labelled, n, out, warnings, saved, version }) {
    draw({ labels, labelled, n, out, warnings }, saved < 0 ? "never" : saved < version ? "old" : "now", page.busy);
  }
  return { update, keys: { Enter: save } };
}
