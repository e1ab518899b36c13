// The frame around the views, and the keyboard.

import * as accuracy from "./accuracy.js";
import * as chooser from "./chooser.js";
import { classes } from "./classes.js";
import { button, byId, count, fill, h, some, whenChanged } from "./dom.js";
import * as filter from "./filter.js";
import { finish } from "./finish.js";
import { map } from "./map.js";
import { alike, duplicates, gallery, suspects, unknown, unusual } from "./review.js";
import { paint, proposals } from "./scenes.js";
import { act, changed, onChange, page, poll } from "./server.js";
import { single } from "./single.js";
import { suspectTags, tags, uncheckedTags } from "./tags.js";

// A view fills its element. It gives its `keys`, and may `choose` a class (and tell whether it did), `update`, `close` and hear of what was `undone`.
const VIEWS = {
  classes: { Label: single, Grid: alike, Suspects: suspects, Gallery: gallery, Duplicates: duplicates, Unknown: unknown, Map: map, Classes: classes, Finish: finish },
  defects: { Label: single, Unusual: unusual, Classes: classes, Finish: finish },
  tags: { Label: tags, Suspects: suspectTags, Unchecked: uncheckedTags, Tags: classes, Finish: finish },
  map: { Paint: paint, Proposals: proposals, Classes: classes, Finish: finish },
};
const titles = () => Object.keys(VIEWS[page.state.task]);
const hashOf = (title) => `#${title.toLowerCase()}`;
const title = () => titles().find((each) => hashOf(each) === location.hash) ?? titles()[0];
let view = null;

function open() {
  if (!page.state?.next) return;
  fill(byId("views"), titles().map((each) => h("a", { href: hashOf(each), "aria-current": each === title() && "page", onclick: () => setTimeout(focus) }, each)));
  scrollTo(0, 0);
  view?.close?.();
  view = VIEWS[page.state.task][title()](byId("view"));
  view.update?.(page.state);
  focus();
}

const focus = () => (view.first ?? byId("view")).focus({ preventScroll: true });

const drawNotices = whenChanged((closed, gone, error, conflict, problem, lost, fileGone, tookOwn) => {
  const notice = (...content) => h("p", {}, content);
  const mild = (...content) => h("p", { class: "mild" }, content);
  const restore = (wanted) => () => act("restore", { wanted });
  if (closed) return fill(byId("notices"), mild("Finished. Your labels are saved, and you can close this tab."));
  if (gone) {
    return fill(byId("notices"), notice("The server is gone, so nothing more can be saved. Every label that was shown as saved is in the file. Run ferryman label again, and open the address that it prints."));
  }
  fill(byId("notices"),
    error && notice(error, conflict && button("Undo the rest", () => undo(conflict, true)), button("Dismiss", () => ((page.error = ""), changed()))),
    problem && notice(problem),
    fileGone && notice("The label file is gone or empty, but this page still has its labels.", button("Write it again", () => act("write_labels", {}))),
    tookOwn > 0 && mild(`Started from ${some(tookOwn, "label")} that came with the images, such as their folders' names. Corrections go to the label file, and no image is moved.`, button("Those are not my classes", undoLast)),
    lost > 0 && mild(`An edit outside this page removed or replaced ${some(lost, "label")}.`, button("Restore", restore(true)), button("That was meant", restore(false))));
});

const drawLast = whenChanged((text) => fill(byId("last"), text));

const described = ([stage, done]) => (done ? `${stage}: ${Math.floor(100 * done)}%` : stage);

function draw() {
  const state = page.state ?? {};
  drawNotices(page.closed, page.gone, page.error, page.conflict, state.problem, state.lost, state.file_gone, state.took_own_labels);
  drawLast(page.last);
  byId("data").textContent = state.data ?? "Ferryman";
  byId("waiting").hidden = Boolean(state.next) || page.gone;
  byId("workspace").hidden = !state.next;
  byId("workspace").inert = page.gone || page.closed;
  Object.assign(byId("undo"), { disabled: !state.undo, title: state.undo?.message ?? "" });
  if (state.stage) {
    const done = state.stage[1];
    byId("stage").textContent = described(state.stage);
    done ? (byId("progress").value = done) : byId("progress").removeAttribute("value");
  }
  if (!state.next) return;
  const done = state.task === "map" ? `${some(state.labelled, "point")} on ${some(state.n, "scene")}` : `${count(state.labelled)} of ${count(state.n)} labelled`;
  byId("count").textContent = `${done}${state.skipped ? `, ${count(state.skipped)} skipped` : ""}`;
  byId("improving").hidden = !state.improving;
  if (state.improving) byId("improving").textContent = `A better encoder is on its way, and the suggestions will improve with it. ${described(state.improving)}`;
  if (view) return view.update?.(state);
  open();
  if ("filter" in state) filter.setUp(open);
}

async function undo(number, rest) {
  const answer = await act("undo", { number, rest });
  if (answer) view.undone?.(answer);
  focus();
}

const undoLast = () => page.state.undo && undo(page.state.undo.number, false);

function pressed(event) {
  const { key, target } = event;
  const typing = target.matches("input:not([type=checkbox]), select");
  if (!view || typing || byId("workspace").inert || byId("enlarged").open) return;
  // AltGr, which some keyboards need for brackets, counts as both Ctrl and Alt.
  const command = event.metaKey || event.ctrlKey !== event.altKey;
  if (command && !(key === "z" && !event.altKey)) return;
  if (key === "Enter" && target.matches("button, a, summary")) return;
  // While a name is half typed, keys belong to it, even if a click has moved the focus.
  if (chooser.isTyping() && !command && key !== " " && !key.startsWith("Arrow")) {
    return key === "Enter" ? chooser.submit(event) : key !== "Tab" && chooser.startTyping();
  }
  const turn = (step) => () => (location.hash = hashOf(titles().at((titles().indexOf(title()) + step) % titles().length)));
  const own = { Backspace: undoLast, "[": turn(-1), "]": turn(1), "/": chooser.startTyping };
  const name = chooser.nameOfKey(key);
  const action = command ? undoLast : (own[key] ?? view.keys[key] ?? (name && (() => view.choose?.(name))));
  if (action) {
    event.preventDefault();
    const moves = key.startsWith("Arrow") && !["Label", "Proposals"].includes(title()) && page.state.task !== "tags";
    if (!event.repeat || moves) action();
  } else if (/^[\p{L}\p{N}]$/u.test(key)) chooser.startTyping();
}

chooser.setUp((name) => view.choose?.(name));
accuracy.setUp();
onChange(draw);
byId("undo").addEventListener("click", undoLast);
addEventListener("hashchange", open);
addEventListener("keydown", pressed);
poll();
