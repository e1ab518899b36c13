// The views that are grids.

import { names } from "./chooser.js";
import { count, fill, h, row, some } from "./dom.js";
import { grid } from "./grid.js";

export const alike = (root) =>
  grid(root, {
    asked: () => ({ kind: "alike" }),
    selected: true,
    describe: ({ groups }) =>
      `These look alike${groups[0][0].suggestions.length ? "" : ", and have too few labels near them for a suggestion"}. Unselect any that do not belong, and give the rest one class.`,
    empty: "No group of unlabelled images is left.",
  });

export const unknown = (root) =>
  grid(root, {
    asked: () => ({ kind: "unknown" }),
    selected: true,
    describe: ({ sparse }) =>
      sparse
        ? "These look alike, and have few labels near them. If they are a new class, type its name."
        : "These have the fewest labels near them, but about as many as other images. A rare class, or one that resembles another, may not show here.",
    empty: "Too few similar images are unlabelled to look for a new class among them.",
  });

export const duplicates = (root) =>
  grid(root, {
    asked: () => ({ kind: "duplicates" }),
    describe: ({ total }) => `${some(total, "group")} of nearly the same images. Labelling one image per group helps about as much as labelling all of them.`,
    empty: "No two images are nearly the same.",
  });

// A grid below some menus, each a label and its options. `settings` gets the menus' values.
function withMenus(root, menus, settings) {
  const reload = () => (view.load(0), root.focus({ preventScroll: true }));
  const made = menus.map(([label, options]) =>
    h("select", { "aria-label": label, onchange: reload }, options.map(([value, text]) => h("option", { value }, text))));
  const below = h("div");
  fill(root, row(made), below);
  const view = grid(below, settings(() => made.map((menu) => menu.value)));
  return view;
}

export const suspects = (root) =>
  withMenus(root, [["Show", [["suspects", "Suspect labels"], ["kept", "Labels that you kept"]]]], (values) => ({
    asked: () => ({ kind: values()[0] }),
    keeps: () => (values()[0] === "kept" ? { text: "Suspect them again", kept: false } : { text: "The labels are right", kept: true }),
    describe: ({ total, likely }) =>
      values()[0] === "kept"
        ? `You marked ${some(total, "label")} as right.`
        : `${some(total, "label")} may be wrong, judging by your other labels, and ${count(likely)} of these probably. The images that measure accuracy get no suggestion.`,
    empty: "There are none. A class needs a few labels before any of them can be suspected, and not every wrong one is found.",
  }));

export const unusual = (root) =>
  withMenus(root, [["Show", [["", "Without a label"], ...names().map((name) => [name, `Labelled as ${name}`])]]], (values) => ({
    asked: () => ({ kind: "unusual", name: values()[0] }),
    describe: ({ total }) => `${some(total, "image")}, starting with the most unusual. Colour marks where each differs from the good ones.`,
    empty: "There are no such images.",
  }));

export const gallery = (root) =>
  withMenus(root, [["Show", [["gallery", "Predicted as"], ["labelled", "Labelled as"]]], ["Class to show", names().map((name) => [name, name])]], (values) => ({
    asked: () => ({ kind: values()[0], name: values()[1] }),
    describe: ({ total }) =>
      values()[0] === "labelled" ? `${some(total, "labelled image")}, starting with the latest.` : `${some(total, "unlabelled image")}, starting with the least confident prediction.`,
    empty: "There are no such images.",
  }));
