// Save the model and the predictions, and stop.

import { button, count, fill, h, note, row, some, whenChanged } from "./dom.js";
import { act, changed, page } from "./server.js";

const STANDING = {
  none: "It is not saved yet.",
  outdated: "The model there was not made from your present labels.",
  current: "It is saved.",
  working: "Working…",
  improving: "It can be saved as soon as the better encoder is ready.",
};

export function finish(root) {
  let asking = false;
  const save = () => !page.state.improving && act("save", {});

  async function close() {
    page.closed = Boolean(await act("close", {}));
    changed();
  }

  function ask(wanted) {
    asking = wanted;
    update(page.state);
  }

  const draw = whenChanged(({ labels, labelled, n, out, warnings, file_gone, can_save, encoder }, standing, asks) => {
    const inFile = labelled ? `${labels} already has your ${some(labelled, "label")}.` : "There are no labels yet.";
    const unsaved = can_save && standing !== "current";
    const isMap = page.state.task === "map";
    const disabled = standing === "working";
    const early = standing === "improving";
    fill(root,
      h("h2", {}, "Labels"),
      h("p", {}, file_gone ? `${labels} is gone or empty. It will be written again when you stop.` : inFile, " To continue later, run the same command again."),
      h("h2", {}, "Model"),
      h("p", {}, `The model goes to ${out}${isMap ? "" : `, with its predictions for all ${count(n)} images in predictions.csv`}. `, h("strong", {}, STANDING[standing])),
      encoder && note(encoder),
      page.state.task === "defects" && labelled < n && note("It takes the images without a label to be good."),
      asks && unsaved
        ? [h("p", { role: "alert" }, "Save the present model before you stop?"),
          row(button("Cancel", () => ask(false)), button("Save and stop", async () => (await save()) && close(), { class: "first", disabled: disabled || early }), button("Stop without saving", close, { disabled }))]
        : row(button(isMap ? "Save the model" : "Save the model and predictions", save, { class: "first", key: "Enter", disabled: early }), button("Stop labelling", unsaved ? () => ask(true) : close)),
      note("For new images: ", h("code", {}, `ferryman predict IMAGES --model ${out} ${isMap ? "--maps maps --out areas.csv" : "--out predictions.csv"}`)),
      warnings.map((warning) => note(`Warning: ${warning}`)));
    if (document.activeElement === document.body) root.focus({ preventScroll: true });
  });

  function update({ labels, labelled, n, out, warnings, file_gone, can_save, encoder, improving, model, fitted, version }) {
    const standing = page.busy || fitted !== version ? "working" : model;
    draw({ labels, labelled, n, out, warnings, file_gone, can_save, encoder }, improving ? "improving" : standing, asking);
  }
  return { update, keys: { Enter: save } };
}
