// One image over the whole window.

import { byId, fill, h, note } from "./dom.js";
import { imageAddress } from "./server.js";

const dialog = byId("enlarged");
dialog.addEventListener("click", () => dialog.close());

export function enlarge({ row, id, label }) {
  fill(dialog, h("img", { src: imageAddress(row, true), alt: id }), note(id, label && `, labelled ${label}`, ". Click or press Escape to close."));
  dialog.showModal();
}
