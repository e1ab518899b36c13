// All images on a map, where alike ones lie together. A brush picks some to look at.

import { colour, fill, h, note, some } from "./dom.js";
import { grid } from "./grid.js";
import { page, request } from "./server.js";

const MARGIN = 12;
const MOST_NAMES = 30;
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export function map(root) {
  const canvas = h("canvas", { tabindex: 0, role: "application", "aria-label": "Map. The arrows move the brush, and plus and minus size it." });
  const caption = note("Drawing the map. You can label meanwhile.");
  const below = h("div");
  const brush = { x: 0.5, y: 0.5, radius: 28 };
  const dots = document.createElement("canvas");
  let found = null;
  let stroke = []; // Where the brush has been since it was put down.
  fill(root, canvas, caption, below);

  const span = () => [canvas.clientWidth - 2 * MARGIN, canvas.clientHeight - 2 * MARGIN];
  const describe = ({ total, pages, groups }) => `${some(total, "image")} under the brush${pages > 1 ? `, of which this page has ${groups[0].length}` : ""}.`;
  const view = grid(below, { asked: () => ({ kind: "picked", rows: brushed() }), describe, empty: "" });

  function brushed() {
    const [width, height] = span();
    const distance = ([x, y]) => stroke.reduce((least, at) => Math.min(least, Math.hypot((x - at[0]) * width, (y - at[1]) * height)), Infinity);
    const inside = (found?.places ?? []).map((place, i) => [distance(place), found.rows[i]]).filter(([far]) => far <= brush.radius);
    return inside.sort((a, b) => a[0] - b[0]).map(([, row]) => row);
  }

  const style = (name) => getComputedStyle(canvas).getPropertyValue(name);

  function pen(surface) {
    [surface.width, surface.height] = [canvas.clientWidth, canvas.clientHeight].map((side) => side * devicePixelRatio);
    const context = surface.getContext("2d");
    const [width, height] = span();
    context.scale(devicePixelRatio, devicePixelRatio);
    context.strokeStyle = style("--ink");
    const circle = ([x, y], radius) => {
      context.beginPath();
      context.arc(MARGIN + x * width, MARGIN + y * height, radius, 0, 2 * Math.PI);
    };
    return [context, circle];
  }

  function drawDots() {
    if (!found || !canvas.isConnected) return;
    const [context, circle] = pen(dots);
    const grey = style("--soft");
    const dot = (i, radius) => {
      context.fillStyle = found.slots[i] < 0 ? grey : colour(found.slots[i]);
      circle(found.places[i], radius);
      context.fill();
    };
    const small = found.places.length > 8000 ? 1.2 : 2.8;
    found.places.forEach((_, i) => found.labelled[i] || dot(i, small));
    found.places.forEach((_, i) => found.labelled[i] && (dot(i, small + 0.8), context.stroke()));
    drawNames(context);
    drawBrush();
  }

  // Each name stands on the dot that is nearest to its class's median, so no colour need be looked up.
  function drawNames(context) {
    const [width, height] = span();
    const median = (values) => values.sort((a, b) => a - b)[values.length >> 1];
    Object.assign(context, { font: "600 12px system-ui, sans-serif", textAlign: "center", lineJoin: "round", lineWidth: 4, strokeStyle: style("--card"), fillStyle: style("--ink") });
    for (const { name, slot } of page.state.classes.slice(0, MOST_NAMES)) {
      const own = found.places.filter((_, i) => found.slots[i] === slot);
      if (!own.length) continue;
      const middle = [0, 1].map((axis) => median(own.map((place) => place[axis])));
      const far = ([x, y]) => Math.hypot(x - middle[0], y - middle[1]);
      const [x, y] = own.reduce((best, place) => (far(place) < far(best) ? place : best));
      const half = context.measureText(name).width / 2;
      const at = [MARGIN + Math.min(width - half, Math.max(half, x * width)), MARGIN + y * height];
      context.strokeText(name, ...at);
      context.fillText(name, ...at);
    }
  }

  function drawBrush() {
    const [context, circle] = pen(canvas);
    const [width, height] = span();
    context.drawImage(dots, 0, 0, canvas.clientWidth, canvas.clientHeight);
    context.lineWidth = 2;
    circle([brush.x, brush.y], brush.radius);
    context.stroke();
    Object.assign(context, { globalAlpha: 0.15, lineWidth: 2 * brush.radius, lineCap: "round", lineJoin: "round" });
    context.beginPath();
    for (const [x, y] of stroke) context.lineTo(MARGIN + x * width, MARGIN + y * height);
    context.stroke();
  }

  async function load() {
    const answer = await request("grid", { kind: "map" });
    if (!answer || !canvas.isConnected) return;
    if (!answer.grid) return load();
    found = answer.grid;
    fill(caption, "Colours are the predicted classes, and ringed dots are labelled. Click, drag, or use the arrows.");
    drawDots();
  }

  // With `dragged`, the way from the last place joins the stroke.
  function place(x, y, radius, dragged) {
    const from = { ...brush };
    Object.assign(brush, { x: Math.min(1, Math.max(0, x)), y: Math.min(1, Math.max(0, y)), radius: Math.min(200, Math.max(6, radius)) });
    const [width, height] = span();
    const steps = Math.ceil((3 * Math.hypot((brush.x - from.x) * width, (brush.y - from.y) * height)) / brush.radius);
    const along = (i) => ["x", "y"].map((axis) => from[axis] + ((brush[axis] - from[axis]) * (i + 1)) / steps);
    stroke = dragged ? [...stroke, ...Array.from({ length: steps }, (_, i) => along(i))] : [[brush.x, brush.y]];
    if (found) drawBrush();
  }

  function pointed(event) {
    const [width, height] = span();
    if (event.type === "pointerdown") canvas.setPointerCapture(event.pointerId);
    if (!canvas.hasPointerCapture(event.pointerId)) return;
    place((event.offsetX - MARGIN) / width, (event.offsetY - MARGIN) / height, brush.radius, event.type === "pointermove");
  }

  canvas.addEventListener("pointerdown", pointed);
  canvas.addEventListener("pointermove", pointed);
  canvas.addEventListener("pointerup", () => view.load(0));
  canvas.addEventListener("keydown", (event) => {
    const [across, down] = STEPS[event.key] ?? [0, 0];
    const growth = { "+": 1.3, "-": 1 / 1.3 }[event.key];
    if (!across && !down && !growth) return;
    event.preventDefault();
    event.stopPropagation();
    const [width, height] = span();
    place(brush.x + (across * brush.radius) / width, brush.y + (down * brush.radius) / height, brush.radius * (growth ?? 1));
    view.load(0);
  });
  new ResizeObserver(drawDots).observe(canvas);
  let version;
  return { ...view, first: canvas, update: (state) => state.version !== version && ((version = state.version), load()) };
}
