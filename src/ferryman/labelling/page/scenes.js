// The views of a map's scenes: one to click and draw on, and one that asks about a place at a time.

import { button, fill, h, note, row, whenChanged } from "./dom.js";
import { act, page, request, tell } from "./server.js";
import { viewer } from "./viewer.js";

const SOONEST = 250; // Milliseconds. An answer that comes sooner was meant for the last place.
const kept = { scene: 0, opacity: 0.45, brush: null };

function withViewer(root, handlers, update) {
  const menu = h("select", { "aria-label": "Scene", onchange: () => (open(Number(menu.value)), root.focus()) }, page.state.scenes.map(({ id }, value) => h("option", { value }, id)));
  const slider = h("input", { type: "range", min: 0, max: 1, step: 0.05, value: kept.opacity, oninput: () => ((kept.opacity = slider.value), update()), onchange: () => root.focus() });
  const [element, tools, below, far] = [h("div", { id: "viewer" }), h("span"), h("div"), note("Zoom in to see the map.")];
  fill(root, row(menu, h("label", {}, "Map ", slider), tools), element, far, below);
  const erased = (place) => act("erase", { scene: view.scene, place });
  const view = viewer(element, { erased, moved: () => (far.hidden = view.isMapped()), ...handlers });
  const draw = whenChanged(async (scene, version) => {
    view.refresh();
    far.hidden = view.isMapped();
    const answer = await request("points", { scene });
    if (answer && view.scene === scene && page.state.version === version) view.showPoints(answer.points);
  });
  function open(scene) {
    kept.scene = menu.value = scene;
    view.open(scene);
    update();
  }
  const toggle = () => ((kept.opacity = slider.value = Number(kept.opacity) ? 0 : 0.45), update());
  const refresh = (hidden) => (view.setOpacity(hidden ? 0 : kept.opacity), draw(view.scene, page.state.version));
  view.open((menu.value = kept.scene));
  return { view, menu, tools, below, open, toggle, refresh };
}

export function paint(root) {
  const box = h("input", { type: "checkbox", onchange: () => root.focus() });
  const proposal = () => page.state.useful[0];
  async function drawn(path) {
    const [scene, card, label] = [view.scene, proposal(), kept.brush];
    if (!label) return tell("Choose a class first, or type the name of a new one.");
    while (page.busy) await new Promise((done) => setTimeout(done, 20)); // A quick second click counts too.
    const answers = path.length === 1 && card?.scene === scene && view.isNear(path[0], card.place);
    return answers ? act("answer", { row: card.row, label, blind: false }) : act("label", { scene, path, label });
  }
  const { view, tools, below, open, toggle, refresh } = withViewer(root, { drawn, isDrawing: () => box.checked }, update);
  const visit = () => proposal() && (open(proposal().scene), view.goTo(proposal().place));
  fill(tools, h("label", {}, box, " Draw strokes "), button("Go to the proposed place", visit, { key: "→" }));
  const drawBelow = whenChanged((brush) =>
    fill(below, h("p", {}, brush ? ["Click on ", h("strong", {}, brush), ", above all where the map is wrong."] : "Type the name of a class, press Enter, and click on an example of it."),
      note("Drag to pan, and hold Shift to draw a stroke. A right click removes a point, and Space hides the map. The yellow ring marks a useful place.")));
  function update() {
    refresh(false);
    view.showRing(proposal()?.scene === view.scene && proposal().place);
    drawBelow(kept.brush);
  }
  const choose = (name) => ((kept.brush = name), update(), true);
  return { update, choose, close: view.close, keys: { " ": toggle, ArrowRight: visit } };
}

export function proposals(root) {
  const { view, menu, below, open, toggle, refresh } = withViewer(root, { drawn() {}, isDrawing: () => false }, update);
  let [shown, since] = [null, 0];
  const isReady = () => shown && !page.busy && performance.now() - since > SOONEST;
  const skip = () => isReady() && act("skip", { row: shown.row, blind: shown.blind });
  const drawBelow = whenChanged((card) =>
    fill(below, !card ? h("h2", {}, "No place is left to propose") : [
      row(h("strong", {}, "What is at the centre of the ring?"), button("Skip", skip, { key: "→" })),
      card.blind && h("p", {}, "This place was drawn at random to measure accuracy, so the map is hidden."),
      note("Proposals can miss a rare class, so paint one example of every class first."), note(card.id)]));
  menu.hidden = true;
  function update() {
    const [card = null, before] = [page.state.next[0], shown];
    shown = card;
    if (card && card.row !== before?.row) {
      since = performance.now();
      open(card.scene);
      view.goTo(card.place);
    }
    refresh(card?.blind);
    view.showRing(card?.place);
    drawBelow(card);
  }
  const choose = (label) => isReady() && act("answer", { row: shown.row, label, blind: shown.blind });
  return { update, choose, close: view.close, keys: { " ": toggle, ArrowRight: skip } };
}
