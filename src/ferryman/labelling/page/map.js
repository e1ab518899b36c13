// All images on a map, where alike ones lie together. A brush picks some to look at.

import { fill, h, hue, note, some } from "./dom.js";
import { grid } from "./grid.js";
import { request } from "./server.js";

const MARGIN = 12;
const STEPS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export function map(root) {
  const canvas = h("canvas", { tabindex: 0, role: "application", "aria-label": "Map. The arrows move the brush, and plus and minus size it." });
  const caption = note("Drawing the map. You can label meanwhile.");
  const below = h("div");
  const brush = { x: 0.5, y: 0.5, radius: 28 };
  const dots = document.createElement("canvas");
  let found = null;
  fill(root, canvas, caption, below);

  const span = () => [canvas.clientWidth - 2 * MARGIN, canvas.clientHeight - 2 * MARGIN];
  const view = grid(below, { kind: "picked", asked: () => ({ rows: brushed() }), describe: ({ total }) => `${some(total, "image")} under the brush.`, empty: "" });

  function brushed() {
    const [width, height] = span();
    const distance = ([x, y]) => Math.hypot((x - brush.x) * width, (y - brush.y) * height);
    const inside = (found?.places ?? []).map((place, row) => [distance(place), row]).filter(([far]) => far <= brush.radius);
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
    const [lightness, grey] = [style("--lightness"), style("--soft")];
    const dot = (row, radius) => {
      context.fillStyle = found.classes[row] < 0 ? grey : `hsl(${hue(found.classes[row])} 65% ${lightness})`;
      circle(found.places[row], radius);
      context.fill();
    };
    context.globalAlpha = 0.55;
    found.places.forEach((_, row) => dot(row, found.places.length > 8000 ? 1.2 : 2.4));
    context.globalAlpha = 1;
    for (const row of found.labelled.slice(-1000)) dot(row, 3.5), context.stroke();
    drawBrush();
  }

  function drawBrush() {
    const [context, circle] = pen(canvas);
    context.drawImage(dots, 0, 0, canvas.clientWidth, canvas.clientHeight);
    context.lineWidth = 2;
    circle([brush.x, brush.y], brush.radius);
    context.stroke();
  }

  async function load() {
    const answer = await request("grid", { kind: "map" });
    if (!answer || !canvas.isConnected) return;
    if (!answer.grid) return load();
    found = answer.grid;
    fill(caption, "Colours are the predicted classes, and ringed dots are labelled. Click to look, or use the arrows, + and −.");
    drawDots();
  }

  function place(x, y, radius = brush.radius) {
    Object.assign(brush, { x: Math.min(1, Math.max(0, x)), y: Math.min(1, Math.max(0, y)), radius: Math.min(200, Math.max(6, radius)) });
    if (found) drawBrush();
  }

  function pointed(event) {
    const [width, height] = span();
    if (event.buttons) place((event.offsetX - MARGIN) / width, (event.offsetY - MARGIN) / height);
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
