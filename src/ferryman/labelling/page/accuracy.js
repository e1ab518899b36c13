// How good the classifier is, and whether to go on.

import { byId, count, fill, h, note, percent, some, svg, whenChanged } from "./dom.js";
import { onChange, page, request } from "./server.js";

const [WIDTH, HEIGHT, LEFT, BOTTOM] = [300, 120, 32, 28];
const WIDE = 0.2;

function curve(points) {
  const floor = Math.min(0.75, Math.floor(4 * Math.min(...points.map((point) => point.low))) / 4);
  const most = points.at(-1).labels;
  const x = (labels) => LEFT + ((WIDTH - LEFT - 12) * labels) / most;
  const y = (value) => 6 + ((HEIGHT - BOTTOM - 6) * (1 - value)) / (1 - floor);
  const path = (some, key) => some.map((point) => `${x(point.labels)},${y(point[key])}`).join(" ");
  const text = (across, down, anchor, words) => svg("text", { x: across, y: down, "text-anchor": anchor }, words);
  return svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "The learning curve" },
    [0, 0.25, 0.5, 0.75, 1].filter((tick) => tick >= floor).map((tick) => [
      svg("line", { class: "grid", x1: LEFT, x2: WIDTH, y1: y(tick), y2: y(tick) }),
      text(LEFT - 4, y(tick) + 3, "end", percent(tick)),
    ]),
    svg("polygon", { class: "band", points: `${path(points, "high")} ${path(points.toReversed(), "low")}` }),
    svg("polyline", { class: "curve", points: path(points, "accuracy") }),
    points.map((point) => svg("circle", { cx: x(point.labels), cy: y(point.accuracy), r: 2.5 })),
    [0, Math.round(most / 2), most].map((labels) => text(x(labels), HEIGHT - 16, "middle", count(labels))),
    text(x(most / 2), HEIGHT - 2, "middle", "training labels"));
}

function recall(byClass) {
  const rows = Object.entries(byClass).sort(([, a], [, b]) => a[0] / a[1] - b[0] / b[1]);
  return h("table", {}, rows.map(([name, [right, all]]) => h("tr", {}, h("td", {}, name), h("td", {}, `${right} of ${all}`), h("td", {}, percent(right / all)))));
}

function groups(found) {
  if (!found) return "";
  const named = `The labels come from ${some(found.n, "group")} by ${found.by}`;
  return found.n < 3 ? ` ${named}, which is too few to tell the accuracy on new groups.` : ` ${named}. Each image is judged without its own group's labels, so this is the accuracy on new groups.`;
}

const verdict = h("p", { id: "advice" });
const figures = h("div");
const table = h("div");
const fold = h("details", {}, h("summary", {}, "Recall by class"), table);
const box = h("input", { type: "checkbox", onchange: () => ((page.measuring = box.checked), request("state"), byId("view").focus()) });
const measure = h("label", { class: "note" }, box, " Show only random images, to measure sooner");

const draw = whenChanged(({ assessment, advice, to_measure: missing, can_measure: canMeasure, passed_over: passedOver }) => {
  const measured = assessment && !missing;
  [fold.hidden, measure.hidden] = [!measured, !canMeasure];
  fill(verdict, h("strong", {}, advice.stop ? "Stop. " : "Keep going. "), advice.reason);
  if (page.state.task === "defects") return;
  if (!measured) {
    const wait = missing ? `after ${some(missing, "more random image")}, which will come between the others.` : "once two classes have labels.";
    return fill(figures, note(canMeasure || !missing ? `Accuracy is shown ${wait}` : "Too few images are held out to tell the accuracy.",
      !canMeasure && assessment && ` ${assessment.right} of those ${assessment.held_out} were predicted correctly.`),
    passedOver > 0 && note(`You skipped ${some(passedOver, "random image")}.`));
  }
  const now = assessment.curve.at(-1);
  fill(figures,
    h("p", {}, h("strong", {}, percent(now.accuracy)), ` right, probably ${percent(now.low)} to ${percent(now.high)}`),
    note(`Measured on ${some(assessment.held_out, "random image")} that the classifier is not trained on.`, now.high - now.low > WIDE && " The interval is still wide.", groups(assessment.groups),
      !assessment.groups && assessment.near_duplicates > 0.1 * assessment.held_out && ` ${count(assessment.near_duplicates)} of them are near duplicates of training images, so the accuracy on new scenes may be lower.`),
    passedOver > 0 && h("p", {}, `You skipped ${some(passedOver, "other random image")}. If those count as errors, the accuracy is ${percent((now.accuracy * assessment.held_out) / (assessment.held_out + passedOver))}.`),
    assessment.curve.length > 1 && curve(assessment.curve));
  fill(table, recall(assessment.recall));
});

// For tags and maps.
const drawHeldOut = whenChanged((task, measured, missing, canMeasure, passedOver) => {
  const [noun, measures] = task === "map" ? ["place", " of the area is right"] : ["image", " mean F1 score"];
  [fold.hidden, measure.hidden] = [!measured, !canMeasure];
  fill(measure, box, ` Show only random ${noun}s, to measure sooner`);
  if (!measured) {
    const wait = missing ? `after ${some(missing, `more random ${noun}`)}, which will come between the ${task === "map" ? "proposals" : "others"}.` : "once the labels come from three or more groups.";
    return fill(figures, note(`Accuracy is shown ${wait}`));
  }
  const { rate, columns, rows } = measured;
  fill(figures,
    h("p", {}, h("strong", {}, percent(rate.value)), `${measures}, probably ${percent(rate.low)} to ${percent(rate.high)}`),
    note(`Measured on ${some(rate.n, `held-out ${noun}`)}, not counting any that were chosen to teach.`, groups(measured.groups).replace("image", noun)),
    passedOver > 0 && note(`That does not count ${some(passedOver, `random ${noun}`)} that you skipped.`));
  const line = (cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell)));
  fill(fold, h("summary", {}, task === "map" ? "By class" : "By tag"), h("table", {}, line(["", ...columns]), Object.entries(rows).map(([name, values]) => line([name, ...values.map((value) => (value === null ? "–" : percent(value)))]))));
});

export function setUp() {
  fill(byId("accuracy"), verdict, figures, fold, measure);
  const used = ({ assessment, advice, to_measure, can_measure, passed_over }) => ({ assessment, advice, to_measure, can_measure, passed_over });
  onChange(() => {
    const state = page.state;
    if (!state?.next) return;
    "measured" in state ? drawHeldOut(state.task, state.measured, state.to_measure, state.can_measure, state.passed_over) : draw(used(state));
  });
}
