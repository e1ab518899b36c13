// The views that are grids.

import { names } from "./chooser.js";
import { count, fill, h, row, some } from "./dom.js";
import { grid } from "./grid.js";

export const alike = (root) =>
  grid(root, {
    kind: "alike",
    selected: true,
    describe: () => "These look alike. Unselect any that do not belong, and give the rest one class.",
    empty: "No group of unlabelled images is left.",
  });

export const unknown = (root) =>
  grid(root, {
    kind: "unknown",
    selected: true,
    describe: () => "These look alike, and like nothing that you have labelled. If they are a new class, type its name.",
    empty: "Every group of images is near some that you have labelled.",
  });

export const suspects = (root) =>
  grid(root, {
    kind: "suspects",
    keeps: true,
    describe: ({ total, likely }) =>
      `${some(total, "label")} may be wrong, judging by your other labels, and ${count(likely)} of these probably. Each shows a suggested class, and the probability that the present label is wrong.`,
    empty: "No label is suspect. A class needs a few labels before any of them can be judged.",
  });

export const duplicates = (root) =>
  grid(root, {
    kind: "duplicates",
    describe: ({ total }) => `${some(total, "group")} of nearly the same images. Labelling one image per group helps about as much as labelling all of them.`,
    empty: "No two images are nearly the same.",
  });

export function gallery(root) {
  const choice = h("select", { onchange: () => view.load(0) }, names().map((name) => h("option", { value: name }, name)));
  const below = h("div");
  fill(root, row(h("label", {}, "Predicted class ", choice)), below);
  const view = grid(below, {
    kind: "gallery",
    asked: () => ({ name: choice.value }),
    describe: ({ total }) => `${some(total, "unlabelled image")}, starting with the least confident prediction.`,
    empty: "No unlabelled image is given this class.",
  });
  return view;
}
